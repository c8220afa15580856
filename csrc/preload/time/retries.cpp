#include "preload/time/retries.h"

#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "preload/time/timed_wait.h"

namespace pgsim::preload {
namespace {

// Counts the rounds in a row in which something was seen. A wait that runs out ends a round.
struct Streak {
  uint32_t length;
  uint32_t lastRound;

  void extend(uint32_t round) {
    if (length == 0 || round != lastRound) {
      length = round == lastRound + 1 ? length + 1 : 1;
      lastRound = round;
    }
  }
  bool hasReached(uint32_t least, uint32_t round) const {
    return length >= least && round == lastRound;
  }
};

constexpr uint32_t kMissesOfAFile = 3;
constexpr uint32_t kCallsToAServer = 2;

struct Rounds {
  uint32_t progress;
  uint32_t number;
  Streak missesFile;
  Streak callsServer;
};
__attribute__((tls_model("initial-exec"))) thread_local Rounds threadsRounds;

Rounds& rounds() {
  if (const uint32_t progress = clockPage().progress; threadsRounds.progress != progress) {
    threadsRounds = {progress, 0, {}, {}};
  }
  return threadsRounds;
}

}  // namespace

void noteLookForFile(const char* path, bool isMissing) {
  Rounds& now = rounds();
  char (&shared)[kMissingFileBytes] = clockPage().missingFile;
  if (!isMissing) {
    if (shared[0] != '\0' && std::strncmp(shared, path, sizeof shared - 1) == 0) {
      shared[0] = '\0';
    }
    return;
  }
  now.missesFile.extend(now.number);
  if (now.missesFile.hasReached(kMissesOfAFile, now.number) && gettid() == getpid()) {
    std::snprintf(shared, sizeof shared, "%s", path);
  }
}

void noteLookForServer() {
  Rounds& now = rounds();
  now.callsServer.extend(now.number);
}

void noteWaitRanOut() { ++rounds().number; }

Retries retriesSoFar() {
  const Rounds& now = rounds();
  if (now.callsServer.hasReached(kCallsToAServer, now.number)) {
    return {now.number, Sought::Server};
  }
  const bool missesFile = now.missesFile.hasReached(kMissesOfAFile, now.number);
  return {now.number, missesFile ? Sought::File : Sought::Unknown};
}

}  // namespace pgsim::preload
