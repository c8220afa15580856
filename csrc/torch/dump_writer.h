// torch has one writer of flight recorder dumps for the whole process. This one writes the same
// file as the default, remembers what it wrote, and can be made to block.
#pragma once

#include <optional>
#include <string>

#include "core/clock.h"

namespace pgsim {

// The first call registers the writer. `rank` ends the file's name.
void installDumpWriter(int rank);

// The next dump blocks for `duration`, or until the stall is released, and later ones wait for it.
void stallDumps(const void* owner, Timeout duration);
void releaseDumps(const void* owner);
void releaseAllDumps();

// The last dump that was written in full.
std::optional<std::string> lastDump();

}  // namespace pgsim
