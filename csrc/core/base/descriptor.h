#pragma once

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

namespace pgsim {

// Closes a file descriptor, and so drops its flock, at the end of the scope.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() {
    if (valid()) {
      close(number_);
    }
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  bool valid() const { return number_ >= 0; }
  int get() const { return number_; }

  // Waits for an exclusive flock, through any signal. Returns whether it has it.
  [[nodiscard]] bool lock() const {
    while (flock(number_, LOCK_EX) != 0) {
      if (errno != EINTR) {
        return false;
      }
    }
    return true;
  }

 private:
  const int number_;
};

}  // namespace pgsim
