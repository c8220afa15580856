// Logs what the job does to its files: for the diagnosis, and for a power loss to undo.
#pragma once

#include "preload/files/watch.h"

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

// The name of a file in the job's folder that holds what a call is about to destroy, or empty.
struct Keepsake {
  char name[48] = {};
};

void noteOpened(const Subject& file, bool writes);
void noteClosed(const Subject& file);
// Call it before the write, which a power loss may follow at once.
void noteWrite(const Subject& file, off_t offset, size_t length);
// An empty id stands for every file.
void noteSynced(const char* id, const char* path);

// Call it before a file is removed or replaced.
Keepsake keep(const Subject& victim);
// A name that was made has no `from`, and one that was removed no `to`. Both are as they were
// before the call, but for a name that was made.
void noteNameChanged(const Subject* from, const Subject* to, const Keepsake& victim = {});

}  // namespace pgsim::preload
#pragma GCC visibility pop
