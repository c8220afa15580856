// Notices a thread that waits and looks, again and again, and what it looks for.
#pragma once

#include "core/record/clock_page.h"

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

// Each is about the calling thread.
void noteLookForFile(const char* path, bool isMissing);
void noteLookForServer();
void noteWaitRanOut();

// What it has done since the job last made progress.
struct Retries {
  uint32_t count;  // Of waits that ran out.
  Sought sought;
};
Retries retriesSoFar();

}  // namespace pgsim::preload
#pragma GCC visibility pop
