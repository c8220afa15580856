// Shared with the preloaded library, so it uses no C++ runtime.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

namespace pgsim {

// pgsim/_boot/sitecustomize.py has the same limit.
constexpr off_t kMaxEventLogBytes = 64 << 20;

// The supervisor makes this file, and fails a run that ends without it. Unlike a write, its removal
// works on a full disk.
inline void markRecordAsIncomplete(const char* eventLogPath) {
  char mark[PATH_MAX + 8];
  std::snprintf(mark, sizeof mark, "%s.whole", eventLogPath);
  unlink(mark);
}

// One appending write, so that lines from different processes never mix.
inline void appendEvent(const char* path, const char* line, size_t length) {
  if (const int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC); file >= 0) {
    if (lseek(file, 0, SEEK_END) >= kMaxEventLogBytes ||
        write(file, line, length) != static_cast<ssize_t>(length)) {
      markRecordAsIncomplete(path);
    }
    close(file);
  }
}

}  // namespace pgsim
