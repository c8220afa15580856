// With no accelerator there is only Gloo, which gloo.cpp handles in every build.
#include "torch/vendor.h"

namespace pgsim::vendor {

const c10::DeviceType kDeviceType = c10::kCPU;
const c10::BackendComponent kBackendBit = c10::BackendComponent::CPUBit;

bool ownsBackend(c10d::Backend&) { return false; }
std::mutex* watchdogLock(c10d::Backend&) { return nullptr; }
bool watchdogRuns(c10d::Backend&) { return false; }
uint64_t nextSequenceNumber(std::string_view, c10d::Backend&) { return 0; }
void runWithTicket(Ticket, c10::function_ref<void()> collective) { collective(); }
void launchHostFunction(c10::Device, void (*function)(void*), void* argument) {
  function(argument);
}
void beforeLibraryAbort(void (*)()) {}
void installDumpWriter(int) {}

}  // namespace pgsim::vendor
