// Asks whether a fault fires at a call on a file, and lets it act.
#pragma once

#include "preload/files/watch.h"

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

// It may not return. `target` is that of a rename.
Verdict ask(FileOp op, const Subject& subject, bool changesStorage, Tear tear = {},
            const Subject* target = nullptr);

}  // namespace pgsim::preload
#pragma GCC visibility pop
