#include "core/device/graph.h"

#include <utility>

namespace pgsim {
namespace {

struct Captures {
  std::mutex mutex;
  std::map<const Stream*, std::shared_ptr<Capture>> byStream;
};

Captures& captures() {
  static auto& all = *new Captures;
  return all;
}

std::atomic<int> capturesUnderWay{0};

}  // namespace

std::shared_ptr<Capture> Capture::begin(Stream& origin) {
  auto capture = std::make_shared<Capture>();
  const std::lock_guard lock(captures().mutex);
  capture->origin_ = &origin;
  capture->branchOf(origin);
  ++capturesUnderWay;
  return capture;
}

bool Capture::isAnyUnderWay() { return capturesUnderWay != 0; }

std::shared_ptr<Capture> Capture::of(const Stream& stream) {
  if (!isAnyUnderWay()) {
    return nullptr;
  }
  const std::lock_guard lock(captures().mutex);
  const auto found = captures().byStream.find(&stream);
  return found == captures().byStream.end() ? nullptr : found->second;
}

Capture::Branch& Capture::branchOf(Stream& stream) {
  const auto [branch, isNew] = branches_.try_emplace(&stream, Branch{graph->branchCount, {}});
  if (isNew && !hasEnded) {
    ++graph->branchCount;
    captures().byStream[&stream] = shared_from_this();
  }
  return branch->second;
}

void Capture::add(Stream& stream, Graph::Issue issue) {
  const std::lock_guard lock(captures().mutex);
  Branch& branch = branchOf(stream);
  const size_t index = graph->nodes.size();
  graph->nodes.push_back(
      {std::move(issue), branch.index, std::exchange(branch.last, {index}), true});
}

void Capture::addAction(std::function<void()> action) {
  const std::lock_guard lock(captures().mutex);
  graph->nodes.push_back({[action = std::move(action)](Stream&) { action(); }, 0, {}, false});
}

Capture::Place Capture::placeOf(Stream& stream) {
  const std::lock_guard lock(captures().mutex);
  return {shared_from_this(), branchOf(stream).last};
}

void Capture::wait(Stream& stream, const Place& place) {
  const std::lock_guard lock(captures().mutex);
  branchOf(stream).last.insert(place.nodes.begin(), place.nodes.end());
}

bool Capture::end() {
  const std::lock_guard lock(captures().mutex);
  hasEnded = true;
  --capturesUnderWay;
  for (const auto& [stream, branch] : branches_) {
    captures().byStream.erase(stream);
  }
  std::set<size_t> joined = branches_.at(origin_).last;
  for (size_t index = graph->nodes.size(); index-- > 0;) {
    const Graph::Node& node = graph->nodes[index];
    if (node.isWork && joined.erase(index) == 0) {
      return false;
    }
    joined.insert(node.after.begin(), node.after.end());
  }
  return true;
}

GraphRunner::GraphRunner(Device& device, std::shared_ptr<const Graph> graph)
    : device_(device), graph_(std::move(graph)), isAwaited_(graph_->nodes.size()), branches_(1) {
  while (branches_.size() < graph_->branchCount) {
    branches_.push_back(&device.createStream(/*priority=*/0, /*blocking=*/false));
    RaceChecker::instance().nameOnce(branches_.back()->timeline(), [&] {
      return "branch " + std::to_string(branches_.size() - 1) + " of the graph";
    });
  }
  for (const Graph::Node& node : graph_->nodes) {
    for (const size_t earlier : node.after) {
      isAwaited_[earlier] = isAwaited_[earlier] || graph_->nodes[earlier].branch != node.branch;
    }
  }
}

GraphRunner::~GraphRunner() {
  for (const Stream* branch : std::span(branches_).subspan(1)) {
    device_.destroyStream(*branch);
  }
}

void GraphRunner::launch(Stream& stream) {
  const std::lock_guard lock(mutex_);
  stream.waitFor(lastLaunch_);
  stream.launchBrief([] {});  // The whole graph takes one place in the launch queue.
  const Stream::Unlimited unlimited;
  branches_[0] = &stream;
  const auto others = std::span(branches_).subspan(1);
  const Mark start = stream.mark();
  for (Stream* branch : others) {
    branch->waitFor(start);
  }
  std::map<size_t, Mark> ends;
  for (size_t index = 0; index < graph_->nodes.size(); ++index) {
    const Graph::Node& node = graph_->nodes[index];
    Stream& branch = *branches_[node.branch];
    for (const size_t earlier : node.after) {
      if (graph_->nodes[earlier].branch != node.branch) {
        branch.waitFor(ends.at(earlier));
      }
    }
    node.issue(branch);
    if (isAwaited_[index]) {
      ends[index] = branch.mark();
    }
  }
  for (Stream* branch : others) {
    stream.waitFor(branch->mark());
  }
  lastLaunch_ = stream.mark();
}

}  // namespace pgsim
