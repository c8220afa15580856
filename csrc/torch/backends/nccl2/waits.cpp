#include "torch/backends/nccl2/waits.h"

#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include <map>

#include "core/order/checker.h"
#include "torch/backends/nccl2/interception.h"

namespace pgsim::nccl2 {

using c10d::Work;
using c10d::nccl2::WorkNCCL;

struct WorkState {
  at::cuda::CUDAStream stream;
  bool isComplete;
  bool blocksHost;
};
WorkState stateOf(Work& work);

// An explicit instantiation may name private members, and so can hand them to a friend function.
template <auto kState, auto kStream, auto kStatus, auto kBlockingWait, auto kHostBlocking>
struct RevealWork {
  friend WorkState stateOf(Work& work) { return read(work); }

  static WorkState read(Work& work) {
    const auto& state = *(static_cast<WorkNCCL&>(work).*kState);
    return {state.*kStream, state.*kStatus == WorkNCCL::WorkStatus::COMPLETED,
            state.*kBlockingWait || state.*kHostBlocking};
  }
};
template struct RevealWork<&WorkNCCL::state_, &WorkNCCL::State::stream,
                           &WorkNCCL::State::workStatus, &WorkNCCL::State::blockingWait,
                           &WorkNCCL::State::hostBlocking>;

namespace {

// An event after each work that the job still holds.
class Ends {
 public:
  static Ends& instance() {
    static auto& ends = *new Ends;
    return ends;
  }

  void add(const c10::intrusive_ptr<Work>& work) {
    const auto event = std::make_shared<at::cuda::CUDAEvent>();
    event->record(stateOf(*work).stream);
    const std::lock_guard lock(mutex_);
    if (byWork_.size() >= nextSweep_) {
      std::erase_if(byWork_, [](const auto& entry) { return entry.second.work.expired(); });
      nextSweep_ = 2 * byWork_.size() + 1;
    }
    byWork_.insert_or_assign(work.get(), End{c10::weak_intrusive_ptr(work), event});
  }

  std::shared_ptr<at::cuda::CUDAEvent> of(const Work& work) {
    const std::lock_guard lock(mutex_);
    const auto found = byWork_.find(&work);
    return found == byWork_.end() ? nullptr : found->second.event;
  }

 private:
  struct End {
    c10::weak_intrusive_ptr<Work> work;  // It keeps the address from being used again.
    std::shared_ptr<at::cuda::CUDAEvent> event;
  };

  std::mutex mutex_;  // Guards the rest.
  std::map<const Work*, End> byWork_;
  size_t nextSweep_ = 0;
};

bool isCapturing() {
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
}

// Null while the work runs, as torch then makes its own calls.
std::shared_ptr<at::cuda::CUDAEvent> endIfComplete(Work& work) {
  return stateOf(work).isComplete && !isCapturing() ? Ends::instance().of(work) : nullptr;
}

void showWait(Work& work, bool hasTimeout) {
  if (const auto end = endIfComplete(work)) {
    if (hasTimeout || stateOf(work).blocksHost) {
      end->synchronize();
    } else {
      end->block(at::cuda::getCurrentCUDAStream(end->device_index()));
    }
  }
}

void showQuery(Work& work) {
  if (const auto end = endIfComplete(work)) {
    {
      const RaceChecker::Unseen unseen;
      end->synchronize();  // It is a moment behind torch's own event.
    }
    end->query();
  }
}

void overrideOnce(Work& any) {
  using Timeout = std::chrono::milliseconds;
  static bool (*const wait)(Work&, Timeout) = overrideFor(
      any, &Work::wait, +[](Work& work, Timeout timeout) {
        const bool result = wait(work, timeout);
        showWait(work, timeout != kNoTimeout);
        return result;
      });

  static void (*const synchronize)(Work&) = overrideFor(
      any, &Work::synchronize, +[](Work& work) {
        synchronize(work);
        showWait(work, /*hasTimeout=*/false);
      });

  static bool (*const isCompleted)(Work&) = overrideFor(
      any, &Work::isCompleted, +[](Work& work) {
        const bool result = isCompleted(work);
        if (result) {
          showQuery(work);
        }
        return result;
      });
}

}  // namespace

void showWaitsFor(const c10::intrusive_ptr<WorkNCCL>& work) {
  if (RaceChecker::instance().isOn() && !isCapturing()) {
    overrideOnce(*work);
    Ends::instance().add(work);
  }
}

}  // namespace pgsim::nccl2
