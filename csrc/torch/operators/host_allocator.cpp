#include "torch/operators/host_allocator.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <utility>

#include "core/record/job.h"

namespace pgsim {
namespace {

thread_local size_t allocationLimit = SIZE_MAX;
thread_local HostAllocationWatch* allocationWatch = nullptr;

constexpr size_t kSmallestWatched = 8 << 10;
c10::DeleterFnPtr freeOnHost = nullptr;

// oneDNN frees through the allocator, and not through a pointer's own deleter.
void freeUnlessLent(void* data) {
  if (allocationWatch == nullptr ||
      std::ranges::count(allocationWatch->loans, data, &HostAllocation::data) == 0) {
    freeOnHost(data);
  }
}

class BoundedHostAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes > allocationLimit) {
      throw AllocationTooLarge{bytes};
    }
    HostAllocationWatch* watch = allocationWatch;
    if (watch == nullptr || bytes < kSmallestWatched) {
      return inner_.allocate(bytes);
    }
    const size_t ordinal = watch->made.size();
    const auto loan = std::ranges::find(watch->loans, ordinal, &HostAllocation::ordinal);
    c10::DataPtr data = loan != watch->loans.end() && loan->bytes == bytes
                            ? c10::DataPtr(
                                  loan->data, loan->data, [](void*) {}, c10::kCPU)
                            : allocateForKernel(bytes);
    watch->made.push_back({ordinal, bytes, data.get()});
    return data;
  }
  c10::DeleterFnPtr raw_deleter() const override { return freeUnlessLent; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    inner_.copy_data(to, from, bytes);
  }

 private:
  // The device has room for it, so a failure is the host's.
  c10::DataPtr allocateForKernel(size_t bytes) {
    try {
      return inner_.allocate(bytes);
    } catch (const c10::Error&) {
      Job::instance().log(events::kHostMemoryFailed, bytes);
      throw;
    }
  }

  c10::Allocator& inner_ = *c10::GetCPUAllocator();
};

}  // namespace

void installBoundedHostAllocator() {
  freeOnHost = c10::GetCPUAllocator()->raw_deleter();
  c10::SetCPUAllocator(new BoundedHostAllocator);
}

HostAllocationWatch::HostAllocationWatch(std::span<const HostAllocation> loans)
    : loans(loans), outer_(std::exchange(allocationWatch, this)) {}

HostAllocationWatch::~HostAllocationWatch() { allocationWatch = outer_; }

HostAllocationLimit::HostAllocationLimit(size_t bytes)
    : outer_(std::exchange(allocationLimit, bytes)) {}

HostAllocationLimit::~HostAllocationLimit() { allocationLimit = outer_; }

}  // namespace pgsim
