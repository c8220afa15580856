// What the shared code needs to know about a vendor's process group, stock or subclassed.
// nccl_vendor.cpp, hccl_vendor.cpp and cpu_vendor.cpp each define all of it, and an extension links
// one of them.
#pragma once

#include <c10/util/FunctionRef.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "core/ticket.h"

namespace pgsim::vendor {

extern const c10::DeviceType kDeviceType;
extern const c10::BackendComponent kBackendBit;

// Whether the backend calls the vendor's library.
bool ownsBackend(c10d::Backend& backend);
// The lock that its watchdog needs for each heartbeat. Null if there is no such lock to be had.
std::mutex* watchdogLock(c10d::Backend& backend);
// Call with that lock held.
bool watchdogRuns(c10d::Backend& backend);

// The SeqNum that the group will log for this call, which it has not seen yet.
uint64_t nextSequenceNumber(std::string_view op, c10d::Backend& backend);

// Runs `collective` so that the library calls that it leads to carry the ticket.
void runWithTicket(Ticket ticket, c10::function_ref<void()> collective);

// Makes the current stream of a real device call `function` when it gets there.
void launchHostFunction(c10::Device device, void (*function)(void*), void* argument);
// Calls `listener` just before the vendor's library aborts a communicator, where it can be seen.
void beforeLibraryAbort(void (*listener)());

// The first call registers a writer that writes the same file as the default one, through
// writeDump. `rank` ends the file's name.
void installDumpWriter(int rank);

}  // namespace pgsim::vendor
