#include "torch/host_allocator.h"

#include <c10/core/CPUAllocator.h>

#include <utility>

namespace pgsim {
namespace {

thread_local size_t allocationLimit = SIZE_MAX;

class BoundedHostAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes > allocationLimit) {
      throw AllocationTooLarge{bytes};
    }
    return inner_.allocate(bytes);
  }
  c10::DeleterFnPtr raw_deleter() const override { return inner_.raw_deleter(); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    inner_.copy_data(to, from, bytes);
  }

 private:
  c10::Allocator& inner_ = *c10::GetCPUAllocator();
};

}  // namespace

void installBoundedHostAllocator() { c10::SetCPUAllocator(new BoundedHostAllocator); }

HostAllocationLimit::HostAllocationLimit(size_t bytes)
    : outer_(std::exchange(allocationLimit, bytes)) {}

HostAllocationLimit::~HostAllocationLimit() { allocationLimit = outer_; }

}  // namespace pgsim
