// With no accelerator there is no library to call, and no stream to hold.
#include "torch/groups/accelerator.h"

namespace pgsim::accelerator {

const c10::DeviceType kDeviceType = c10::kCPU;
const c10::BackendComponent kBackendBit = c10::BackendComponent::CPUBit;

std::shared_ptr<Capture> currentCapture() { return nullptr; }

void runWithTicket(Ticket, c10::function_ref<void()> collective) { collective(); }
void launchHostFunction(c10::Device, void (*function)(void*), void* argument) {
  function(argument);
}
void beforeLibraryAbort(void (*)()) {}
void installDumpWriter(int) {}

}  // namespace pgsim::accelerator
