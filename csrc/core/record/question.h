// How the preloaded library, in a rank or a process under it, asks the rank's matcher whether a
// fault fires. The preloaded library shares this file, so it uses no C++ runtime.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <climits>
#include <cstdint>
#include <cstdio>

namespace pgsim {

// pgsim/faults/keys.py has the same names in the same order.
enum class FileOp : int32_t { Open, Read, Write, Sync, Close, Rename, Remove };
constexpr const char* kFileOpNames[] = {"open",  "read",   "write", "sync",
                                        "close", "rename", "remove"};

inline const char* nameOf(FileOp op) { return kFileOpNames[static_cast<int>(op)]; }

// About a call on a file, or else a Python function that a worker is entering.
struct Question {
  bool isAboutAFile;
  FileOp op;
  bool changesStorage;
  bool isInStorage;
  char subject[PATH_MAX];  // The file's path, or the function as a fault names it.
  char newPath[PATH_MAX];  // Of a rename.
};

// What the call on a file is to do.
struct Verdict {
  int32_t error = 0;
  bool writesSomeFirst = false;
};

// The rank sends these to a process under it, which returns each one that it has carried out.
struct Order {
  enum class Kind : int32_t { Tear, Signal, Exit, Stall, Raise, GoOn };

  Kind kind = Kind::GoOn;
  int64_t value = 0;  // The signal, the status, or nanoseconds with -1 for ever.
  Verdict verdict{};
  char message[2048] = {};
};

// Writes the first part of the data that the call is about.
struct Tear {
  void (*run)(void*) = nullptr;
  void* context = nullptr;

  void operator()() const {
    if (run != nullptr) {
      run(context);
    }
  }
};

using FileHook = Verdict (*)(const Question*, Tear);

// Where a rank listens. The name is abstract, so it ends with the rank.
inline sockaddr_un doorOf(int rankProcess, unsigned long long token) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  std::snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "pgsim-%d-%llx", rankProcess,
                token);
  return address;
}

// Zeros if it is not known.
inline ucred peerOf(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

}  // namespace pgsim
