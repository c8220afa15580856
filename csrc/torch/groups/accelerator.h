// What the shared code needs to know about the device. Each folder under torch/devices defines all
// of it, and an extension links one of them.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/DispatchKey.h>
#include <c10/util/FunctionRef.h>

#include "core/comm/ticket.h"
#include "core/device/graph.h"

namespace pgsim::accelerator {

extern const c10::DeviceType kDeviceType;
extern const c10::BackendComponent kBackendBit;

// The one that the current stream of a simulated device is in. Null if there is none.
std::shared_ptr<Capture> currentCapture();

// Runs `collective` so that the library calls that it leads to carry the ticket.
void runWithTicket(Ticket ticket, c10::function_ref<void()> collective);

// Makes the current stream of a real device call `function` when it gets there.
void launchHostFunction(c10::Device device, void (*function)(void*), void* argument);
// Calls `listener` just before the vendor's library aborts a communicator, where it can be seen.
void beforeLibraryAbort(void (*listener)());

// The first call registers a writer that writes the same file as the default one, through
// writeDump. `rank` ends the file's name.
void installDumpWriter(int rank);

}  // namespace pgsim::accelerator
