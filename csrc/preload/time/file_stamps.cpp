#include "preload/time/file_stamps.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>
#include <utime.h>

#include "preload/time/retries.h"
#include "preload/time/timed_wait.h"

namespace pgsim::preload {
namespace {

// Others are from before 1970 or centuries away, or stand for "now" or "leave it".
bool isOrdinary(const timespec& time) { return isValid(&time) && nanosecondsOf(time) < kFarFuture; }

// A file that has not changed since the first leap is left alone, even if it is dated ahead.
template <class Stamp>
void moveToJobTime(Stamp changed, std::initializer_list<Stamp*> stamps) {
  const FileTimes& times = clockPage().fileTimes;
  if (times.isBeforeAnyLeap(nanosecondsOf({changed.tv_sec, changed.tv_nsec}))) {
    return;
  }
  for (Stamp* stamp : stamps) {
    if (const timespec real{stamp->tv_sec, stamp->tv_nsec}; isOrdinary(real)) {
      const timespec time = timespecOf(times.toJobTime(nanosecondsOf(real)));
      stamp->tv_sec = time.tv_sec;
      stamp->tv_nsec = time.tv_nsec;
    }
  }
}

int afterLook(int result, const char* path) {
  if (path != nullptr && (result == 0 || errno == ENOENT) && clockIsShared()) {
    noteLookForFile(path, result != 0);
  }
  return result;
}

template <class Status>
int afterStat(int result, const char* path, Status* status) {
  if (result == 0 && clockIsShared()) {
    moveToJobTime(status->st_ctim, {&status->st_atim, &status->st_mtim, &status->st_ctim});
  }
  return afterLook(result, path);
}

// libc no longer lets the functions from before 2.33 be looked up, but old binaries call them.
template <class Status>
int statByKernel(int folder, const char* path, Status* status, int flags) {
  return afterStat(PGSIM_NEXT(syscall)(SYS_newfstatat, folder, path, status, flags), path, status);
}

// A pair of times, or null for "now", as the kernel is to get it.
class Stamps {
 public:
  explicit Stamps(const timespec* times) : isGiven_(times != nullptr) {
    for (int index = 0; isGiven_ && index < 2; ++index) {
      pair_[index] = stampFor(times[index]);
    }
  }
  explicit Stamps(const timeval* times) : isGiven_(times != nullptr) {
    for (int index = 0; isGiven_ && index < 2; ++index) {
      pair_[index] = stampFor({times[index].tv_sec, times[index].tv_usec * 1000});
    }
  }
  const timespec* get() const { return isGiven_ ? pair_ : nullptr; }

 private:
  static timespec stampFor(const timespec& time) {
    if (!clockIsShared() || !isOrdinary(time)) {
      return time;
    }
    return timespecOf(clockPage().fileTimes.toStamp(nanosecondsOf(time), realTime(CLOCK_REALTIME)));
  }

  const bool isGiven_;
  timespec pair_[2]{};
};

}  // namespace

int afterStatx(int result, const char* path, struct statx* status) {
  if (result == 0 && clockIsShared()) {
    moveToJobTime(status->stx_ctime,
                  {&status->stx_atime, &status->stx_btime, &status->stx_ctime, &status->stx_mtime});
  }
  return afterLook(result, path);
}

}  // namespace pgsim::preload

using namespace pgsim;
using namespace pgsim::preload;

// Before 2.33, libc's headers define the newer functions inline, hence the labels.
#define PGSIM_STAT(name, path, parameters, ...)                    \
  int interposed_##name parameters noexcept __asm__(#name);        \
  int interposed_##name parameters noexcept {                      \
    return afterStat(PGSIM_NEXT(name)(__VA_ARGS__), path, status); \
  }

#define PGSIM_STAT_FAMILY(bits)                                                                  \
  PGSIM_STAT(stat##bits, path, (const char* path, struct stat##bits* status), path, status)      \
  PGSIM_STAT(lstat##bits, path, (const char* path, struct stat##bits* status), path, status)     \
  PGSIM_STAT(fstat##bits, nullptr, (int file, struct stat##bits* status), file, status)          \
  PGSIM_STAT(fstatat##bits, path,                                                                \
             (int folder, const char* path, struct stat##bits* status, int flags), folder, path, \
             status, flags)                                                                      \
  int __xstat##bits(int, const char* path, struct stat##bits* status) noexcept {                 \
    return statByKernel(AT_FDCWD, path, status, 0);                                              \
  }                                                                                              \
  int __lxstat##bits(int, const char* path, struct stat##bits* status) noexcept {                \
    return statByKernel(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);                            \
  }                                                                                              \
  int __fxstat##bits(int, int file, struct stat##bits* status) noexcept {                        \
    return afterStat(PGSIM_NEXT(syscall)(SYS_fstat, file, status), nullptr, status);             \
  }                                                                                              \
  int __fxstatat##bits(int, int folder, const char* path, struct stat##bits* status,             \
                       int flags) noexcept {                                                     \
    return statByKernel(folder, path, status, flags);                                            \
  }

extern "C" {

PGSIM_STAT_FAMILY()
PGSIM_STAT_FAMILY(64)

int statx(int folder, const char* path, int flags, unsigned mask, struct statx* status) noexcept {
  return afterStatx(PGSIM_NEXT(statx)(folder, path, flags, mask, status), path, status);
}

int access(const char* path, int mode) noexcept {
  return afterLook(PGSIM_NEXT(access)(path, mode), path);
}

int utimensat(int folder, const char* path, const timespec times[2], int flags) noexcept {
  return PGSIM_NEXT(utimensat)(folder, path, Stamps(times).get(), flags);
}

int futimens(int file, const timespec times[2]) noexcept {
  return PGSIM_NEXT(futimens)(file, Stamps(times).get());
}

int futimes(int file, const timeval times[2]) noexcept {
  return PGSIM_NEXT(futimens)(file, Stamps(times).get());
}

int futimesat(int folder, const char* path, const timeval times[2]) noexcept {
  return PGSIM_NEXT(syscall)(SYS_utimensat, folder, path, Stamps(times).get(), 0);
}

int utimes(const char* path, const timeval times[2]) noexcept {
  return PGSIM_NEXT(utimensat)(AT_FDCWD, path, Stamps(times).get(), 0);
}

int lutimes(const char* path, const timeval times[2]) noexcept {
  return PGSIM_NEXT(utimensat)(AT_FDCWD, path, Stamps(times).get(), AT_SYMLINK_NOFOLLOW);
}

int utime(const char* path, const utimbuf* times) noexcept {
  if (times == nullptr) {
    return utimes(path, nullptr);
  }
  const timeval pair[] = {{times->actime, 0}, {times->modtime, 0}};
  return utimes(path, pair);
}
}
