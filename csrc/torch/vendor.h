// What the shared code needs to know about a vendor's process group, stock or subclassed.
// nccl_vendor.cpp and hccl_vendor.cpp each define all of it, and an extension links one of them.
#pragma once

#include <c10/util/FunctionRef.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "core/ticket.h"

namespace pgsim::vendor {

extern const c10::DeviceType kDeviceType;
extern const c10::BackendComponent kBackendBit;

// Null if the backend is of another class. Otherwise the lock that its watchdog needs for each
// heartbeat.
std::mutex* watchdogLock(c10d::Backend& backend);
// Call with that lock held.
bool watchdogRuns(c10d::Backend& backend);

// Runs `collective` so that the library calls that it leads to carry a ticket for it.
void runWithTicket(std::string_view op, c10d::Backend& backend, GroupLabel label,
                   c10::function_ref<void()> collective);

// The first call registers a writer that writes the same file as the default one, through
// writeDump. `rank` ends the file's name.
void installDumpWriter(int rank);

}  // namespace pgsim::vendor
