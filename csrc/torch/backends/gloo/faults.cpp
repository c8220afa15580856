#include "torch/backends/gloo/faults.h"

#include <thread>

#include "core/device/host.h"
#include "core/device/stream.h"
#include "core/transport/network.h"
#include "core/transport/rules.h"
#include "torch/groups/deferred_work.h"
#include "torch/groups/triggers.h"

namespace pgsim {
namespace {

constexpr auto kLinkPollInterval = std::chrono::milliseconds(100);

struct GlooState {
  std::mutex mutex;  // Guards the rest.
  std::map<const c10d::Backend*, GlooSwitches*> switches;
  // Gloo pairs calls up by their order, so those behind a held one wait with it.
  std::map<const c10d::Backend*, Stream> heldCalls;
  int hosts = 1;
  int worldSize = 1;
};

GlooState& glooState() {
  static auto& state = *new GlooState;
  return state;
}

std::vector<Link> cutLinksOf(const CollectiveCall& call, c10d::Backend& backend) {
  const GlooState& state = glooState();
  if (state.hosts == 1) {
    return {};
  }
  const std::vector<uint64_t> globalRanks = backend.getBackendOptions()->global_ranks_in_group;
  std::set<int> hosts;
  for (int rank = 0; rank < backend.getSize(); ++rank) {
    if (rank == backend.getRank() || call.peer().value_or(rank) == rank) {
      const int global = globalRanks.empty() ? rank : static_cast<int>(globalRanks.at(rank));
      hosts.insert(global * state.hosts / state.worldSize);
    }
  }
  std::vector<Link> cut;
  for (const Link& link : cutLinksAmong(Job::instance(), hosts)) {
    if (link.cutsSockets()) {
      cut.push_back(link);
    }
  }
  return cut;
}

void awaitLinks(const std::vector<Link>& links, std::chrono::milliseconds timeout) {
  const TimePoint start = Clock::now();
  for (const Link& link : links) {
    for (; link.isCut(); Clock::sleepFor(kLinkPollInterval)) {
      const bool isLate = Clock::now() - start >= timeout;
      if (isLate || (link.endsAt(thisHost()) && link.hasFailedFor(start, kTcpRetries))) {
        Job::instance().log(events::kLinkFailed, link.describe());
        TORCH_CHECK(!isLate, "Timed out waiting ", timeout.count(),
                    "ms for the operation to complete (", link.describe(), ")");
        TORCH_CHECK_WITH(DistNetworkError, false, "Connection timed out: ", link.describe());
      }
    }
  }
}

// A rank whose own data is held waits for its peers' too, so it meets the group's timeout.
void hold(const std::vector<CollectiveEffect>& effects, std::chrono::milliseconds timeout) {
  const TimePoint limit = Clock::now() + timeout;
  const auto fail = [](const CommFailure& failure) {
    TORCH_CHECK_WITH(DistBackendError, false, failure.what());
  };
  const auto wait = [&](Timeout duration) {
    const Duration left = limit - Clock::now();
    Latch().wait(std::min(duration.value_or(left), left));
    return duration && *duration < left;
  };
  for (const CollectiveEffect& effect : effects) {
    TORCH_CHECK(effect.obstruct(Job::instance(), fail, wait), "Timed out waiting ", timeout.count(),
                "ms for the operation to complete (held by pgsim)");
  }
}

void corruptSide(const std::vector<CollectiveEffect>& effects, Corruption::In side,
                 const at::Tensor& tensor) {
  for (const CollectiveEffect& effect : effects) {
    effect.damage(side, [&](const Corruption& corruption) { corruptTensor(tensor, corruption); });
  }
}

void inspectInput(const TracedCall& traced, const at::Tensor& input) {
  if (traced && holdsNonFinite(input)) {
    traced.flag(CallRecord::kNonFiniteInput);
  }
}

void traceToEnd(const TracedCall& traced, const c10::intrusive_ptr<c10d::Work>& work) {
  if (traced) {
    work->getFuture()->addCallback(
        [traced](c10::ivalue::Future& done) { traced.endPart(!done.hasError()); });
  }
}

void followOnceOpen(c10::intrusive_ptr<DeferredWork> work, c10::intrusive_ptr<c10d::Work> real,
                    std::shared_ptr<Latch> latch) {
  std::thread([=] {
    latch->wait();
    work->follow(real);
  }).detach();
}

}  // namespace

GlooSwitches::GlooSwitches(c10::intrusive_ptr<c10d::Backend> group)
    : Switches(*group, "Gloo"), group_(std::move(group)) {
  const std::lock_guard lock(glooState().mutex);
  glooState().switches[group_.get()] = this;
  interceptEveryCollective();
}

GlooSwitches::~GlooSwitches() {
  releaseGroup();
  const std::lock_guard lock(glooState().mutex);
  glooState().switches.erase(group_.get());
}

SimulatedFailure GlooSwitches::failureOf(const c10d::Backend& group) {
  const std::lock_guard lock(glooState().mutex);
  const auto found = glooState().switches.find(&group);
  return found == glooState().switches.end() ? SimulatedFailure{} : found->second->currentFailure();
}

void routeGlooOverHosts(int hosts, int worldSize) {
  const std::lock_guard lock(glooState().mutex);
  glooState().hosts = hosts;
  glooState().worldSize = worldSize;
}

void runOnGloo(CollectiveCall& call, c10d::Backend& backend,
               const std::vector<CollectiveEffect>& effects, const TracedCall& traced) {
  const SimulatedFailure failure = GlooSwitches::failureOf(backend);
  std::unique_lock lock(glooState().mutex);
  const std::vector<Link> cutLinks = cutLinksOf(call, backend);
  auto& heldCalls = glooState().heldCalls;
  std::erase_if(heldCalls, [](const auto& held) { return held.second.idle(); });
  // Gloo's sends and receives have no future that would tell of their end.
  const TracedCall followed = call.name == "send" || call.name == "recv" ? TracedCall() : traced;
  if (effects.empty() && !failure && cutLinks.empty() && !heldCalls.contains(&backend)) {
    lock.unlock();
    inspectInput(followed, call.tensorFor(Corruption::In::Input));
    followed.start();
    followed.enter();
    call.run();
    if (const auto work = call.work()) {
      followed.addPart();
      traceToEnd(followed, work);
    }
    return;
  }

  const std::chrono::milliseconds timeout = backend.getBackendOptions()->timeout;
  const auto work = c10::make_intrusive<DeferredWork>(
      call.results(), failure.timeoutEnds ? Timeout(timeout) : std::nullopt);
  Stream& queue = heldCalls.try_emplace(&backend, std::make_shared<DeviceHealth>()).first->second;
  followed.addPart();
  traceToEnd(followed, work);
  queue.launch([=, issue = call.deferred(), input = call.tensorFor(Corruption::In::Input),
                output = call.tensorFor(Corruption::In::Output)] {
    try {
      traced.start();
      hold(effects, timeout);
      traced.enter();
      awaitLinks(cutLinks, timeout);
      corruptSide(effects, Corruption::In::Input, input);
      inspectInput(followed, input);
      auto real = issue();
      if (std::ranges::any_of(effects, [](const CollectiveEffect& effect) {
            return effect.damages(Corruption::In::Output);
          })) {
        std::exchange(real, {})->wait();
        corruptSide(effects, Corruption::In::Output, output);
      }
      if (failure.error) {
        work->fail(failure.error);
      } else if (failure.timeoutEnds) {
        followOnceOpen(work, real, failure.timeoutEnds);
      } else {
        work->follow(real);
      }
    } catch (const std::exception&) {
      work->fail(std::current_exception());
    }
  });
  call.returnInstead(work);
}

}  // namespace pgsim
