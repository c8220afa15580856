// Keeps the times of new files close to the job's clock.
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>

#include "conductor/real_time.h"
#include "core/base/descriptor.h"

namespace pgsim::conductor {

// The kernel's clock for files ticks only every few milliseconds, and many leaps fit in one tick. A
// file that is written just after them would seem to be from before them.
class FileClock {
 public:
  explicit FileClock(const ClockPage& page) : page_(page) {}

  // Call before waking a thread that may write a file.
  void catchUp() {
    const Nanoseconds offset = page_.offset;
    for (int tries = 0; offset - offsetOfNewFiles_ > kLongestLag && tries < kMostTries; ++tries) {
      if (tries > 0) {
        realSleep(kPause);
      }
      const Nanoseconds stamp = stampOfNewFile();
      offsetOfNewFiles_ = page_.fileTimes.toJobTime(stamp) - stamp;
    }
  }

 private:
  static constexpr Nanoseconds kLongestLag = 100 * kMillisecond;
  static constexpr Nanoseconds kPause = kMillisecond / 4;
  static constexpr int kMostTries = 48;

  // Since Linux 6.13, a file whose time has been read gets an exact stamp next, and no file gets an
  // earlier one after that. So there the first try is enough.
  Nanoseconds stampOfNewFile() const {
    struct stat status{};
    syscall(SYS_fstat, probe_.get(), &status);
    syscall(SYS_utimensat, probe_.get(), nullptr, nullptr, 0);
    syscall(SYS_fstat, probe_.get(), &status);
    return status.st_mtim.tv_sec * kSecond + status.st_mtim.tv_nsec;
  }

  const ClockPage& page_;
  const Descriptor probe_{memfd_create("pgsim-file-clock", MFD_CLOEXEC)};
  Nanoseconds offsetOfNewFiles_ = 0;
};

}  // namespace pgsim::conductor
