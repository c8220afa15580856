// Work that is recorded from streams once, and launched many times.
#pragma once

#include <map>
#include <set>

#include "core/device/device.h"

namespace pgsim {

struct Graph {
  // Does at each launch what the captured call would have done, on the stream that it is given.
  using Issue = std::function<void(Stream&)>;

  struct Node {
    Issue issue;
    size_t branch;  // One for each stream that was captured. The first is where the capture began.
    std::set<size_t> after;
    bool isWork;
  };

  std::vector<Node> nodes;  // In the order of the calls.
  size_t branchCount = 0;
  std::vector<std::shared_ptr<void>> keepsAlive;
};

// While a stream is in one, its work goes into the graph and does not run.
class Capture : public std::enable_shared_from_this<Capture> {
 public:
  // What an event that is recorded in a capture stands for.
  struct Place {
    std::shared_ptr<Capture> capture;
    std::set<size_t> nodes;
  };

  static std::shared_ptr<Capture> begin(Stream& origin);
  // Null if the stream is in none.
  static std::shared_ptr<Capture> of(const Stream& stream);
  static bool isAnyUnderWay();

  void add(Stream& stream, Graph::Issue issue);
  // Makes each launch call `action` on the launching thread, at this place among the calls.
  void addAction(std::function<void()> action);
  Place placeOf(Stream& stream);
  // Draws `stream` into the capture, if it is not in it yet.
  void wait(Stream& stream, const Place& place);
  // Frees the streams. False if some work does not lead back to the stream where it began.
  bool end();

  const std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  std::atomic<bool> isInvalid{false};
  std::atomic<bool> hasEnded{false};

 private:
  struct Branch {
    size_t index;
    std::set<size_t> last;
  };

  Branch& branchOf(Stream& stream);

  // One lock guards every capture.
  std::map<const Stream*, Branch> branches_;
  Stream* origin_ = nullptr;
};

// Gives the graph's other branches streams of their own, so that they overlap as captured.
class GraphRunner {
 public:
  GraphRunner(Device& device, std::shared_ptr<const Graph> graph);
  ~GraphRunner();
  GraphRunner(const GraphRunner&) = delete;
  GraphRunner& operator=(const GraphRunner&) = delete;

  // Each launch waits for the one before, on whatever stream that was.
  void launch(Stream& stream);

 private:
  Device& device_;
  const std::shared_ptr<const Graph> graph_;
  std::vector<bool> isAwaited_;  // By node, whether one on another branch comes after it.

  std::mutex mutex_;  // Guards the two below.
  std::vector<Stream*> branches_;
  Mark lastLaunch_;
};

}  // namespace pgsim
