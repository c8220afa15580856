// Shared with the preloaded library, so it uses no C++ runtime.
#pragma once

#include <fcntl.h>
#include <unistd.h>

namespace pgsim {

// pgsim/_boot/sitecustomize.py has the same limit.
constexpr off_t kMaxEventLogBytes = 64 << 20;

// One appending write, so that lines from different processes never mix.
inline void appendEvent(const char* path, const char* line, size_t length) {
  if (const int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC); file >= 0) {
    if (lseek(file, 0, SEEK_END) < kMaxEventLogBytes) {
      [[maybe_unused]] const ssize_t written = write(file, line, length);
    }
    close(file);
  }
}

}  // namespace pgsim
