// The process's flight recorder dumps: each is remembered, and can be made to block.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "core/base/clock.h"
#include "core/base/receipt.h"

namespace pgsim {

// Calls `write` once no stall holds it up.
void writeDump(const std::string& trace, const std::function<void()>& write);

// The next dump blocks for `duration`, or until the stall is released, and later ones wait for it.
void stallDumps(const void* owner, Timeout duration, Receipt receipt = {});
void releaseDumps(const void* owner);
void releaseAllDumps();

// The last dump that was written in full.
std::optional<std::string> lastDump();

}  // namespace pgsim
