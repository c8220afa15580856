// The calls that read, write and sync files. A descriptor is looked up anew at each, so it does not
// matter how the process came by it.
#include "preload/files/contents.h"

#include <alloca.h>
#include <fcntl.h>
#include <stdio_ext.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdlib>
#include <cstring>

#include "preload/files/asking.h"
#include "preload/files/holes.h"
#include "preload/files/journal.h"
#include "preload/time/sockets.h"
#include "preload/time/timed_wait.h"

namespace pgsim::preload {
namespace {

constexpr off_t kAtPosition = -1;

// After a short write on a full disk, the next one to that file gets the error.
std::atomic<ino_t> fullFile{0};
std::atomic<int> errorOfFullFile{0};

bool follows(FileOp op) {
  const bool isJournaled = op != FileOp::Read && watch().level >= Watch::kContents;
  return (isJournaled || watch().asks(op)) && !OwnCalls::areUnderWay();
}

int failAs(int error) {
  errno = error;
  return -1;
}

// `call` writes no more than the number of bytes that it is given.
template <class Call>
[[gnu::noinline]] ssize_t followWriting(int descriptor, off_t offset, size_t length, Call call) {
  const Subject file(descriptor, true);
  if (!file.isTheJobs() || !file.isRegular() || length == 0) {
    return call(length);
  }
  if (ino_t full = file.status().st_ino; fullFile.compare_exchange_strong(full, 0)) {
    return failAs(errorOfFullFile);
  }
  const int flags = fcntl(descriptor, F_GETFL);
  if ((flags & O_APPEND) != 0) {
    offset = file.status().st_size;
  } else if (offset == kAtPosition) {
    offset = lseek(descriptor, 0, SEEK_CUR);
  }
  const auto writeSome = [&](size_t count) -> ssize_t {
    noteWrite(file, offset, count);
    const ssize_t written = call(count);
    if ((flags & O_DSYNC) != 0) {
      noteSynced(file.id(), file.path());
    }
    return written;
  };
  auto writeHalf = [&] { return writeSome(length / 2); };
  const Tear tear{[](void* half) { (*static_cast<decltype(writeHalf)*>(half))(); }, &writeHalf};
  const Verdict verdict = ask(FileOp::Write, file, true, tear);
  if (verdict.writesSomeFirst && length > 1) {
    errorOfFullFile = verdict.error;
    fullFile = file.status().st_ino;
    return writeHalf();
  }
  return verdict.error == 0 ? writeSome(length) : failAs(verdict.error);
}

template <class Call>
ssize_t writing(int descriptor, off_t offset, size_t length, Call call) {
  return follows(FileOp::Write) ? followWriting(descriptor, offset, length, call) : call(length);
}

// `call` takes the parts and their number.
template <class Call>
ssize_t writingParts(int descriptor, off_t offset, const iovec* parts, int count, Call call) {
  if (!follows(FileOp::Write) || count <= 0 || count > IOV_MAX) {
    return call(parts, count);
  }
  size_t length = 0;
  std::for_each(parts, parts + count, [&](const iovec& part) { length += part.iov_len; });
  auto* cut = static_cast<iovec*>(alloca(count * sizeof(iovec)));
  return followWriting(descriptor, offset, length, [&](size_t left) {
    for (int index = 0; index < count; ++index) {
      cut[index] = {parts[index].iov_base, std::min(parts[index].iov_len, left)};
      left -= cut[index].iov_len;
    }
    return call(cut, count);
  });
}

[[gnu::noinline]] int followReading(int descriptor) {
  const Subject file(descriptor, false);
  return file.isTheJobs() && file.isRegular() ? ask(FileOp::Read, file, false).error : 0;
}

template <class Call>
ssize_t reading(int descriptor, Call call) {
  const int error = follows(FileOp::Read) ? followReading(descriptor) : 0;
  return error == 0 ? call() : failAs(error);
}

// Callers ask for far more than the source has, and half of that would be all of it.
template <class Call>
ssize_t copying(int source, const off64_t* from, int target, off_t to, size_t length, Call call) {
  if (struct stat status{}; follows(FileOp::Write) && fstat(source, &status) == 0 &&
                            S_ISREG(status.st_mode) && status.st_size != 0) {
    const off_t start = from == nullptr ? lseek(source, 0, SEEK_CUR) : *from;
    length = std::min<size_t>(length, std::max<off_t>(status.st_size - start, 0));
  }
  return reading(source, [&] { return writing(target, to, length, call); });
}

// What is added to a file's end is as unsynced as data.
template <class Call>
int growing(int descriptor, Call call) {
  if (follows(FileOp::Write)) {
    if (const Subject file(descriptor, true); file.isTheJobs() && file.isRegular()) {
      noteWrite(file, file.status().st_size, 0);
    }
  }
  return call();
}

template <class Call>
int syncing(int descriptor, Call call) {
  if (!follows(FileOp::Sync)) {
    return call();
  }
  const Subject file(descriptor, true);
  if (!file.isTheJobs()) {
    return call();
  }
  if (const int error = file.isRegular() ? ask(FileOp::Sync, file, true).error : 0; error != 0) {
    return failAs(error);
  }
  const int result = call();
  if (result == 0) {
    noteSynced(file.id(), file.path());
  }
  return result;
}

void noteAllSynced() {
  if (follows(FileOp::Sync)) {
    noteSynced("", "");
  }
}

void noteMappingSynced(const void* address) {
  const OwnCalls own;
  FILE* maps = std::fopen("/proc/self/maps", "re");
  char* line = nullptr;
  for (size_t room = 0; maps != nullptr && getline(&line, &room, maps) > 0;) {
    uintptr_t start = 0, end = 0;
    if (std::sscanf(line, "%" SCNxPTR "-%" SCNxPTR, &start, &end) == 2 &&
        reinterpret_cast<uintptr_t>(address) - start < end - start) {
      line[std::strcspn(line, "\n")] = '\0';
      const Subject file(AT_FDCWD, std::strchr(line, '/'), Subject::Link::Itself, true);
      if (file.isTheJobs() && file.exists()) {
        noteSynced(file.id(), file.path());
      }
    }
  }
  std::free(line);
  if (maps != nullptr) {
    std::fclose(maps);
  }
}

void markAsFailed(FILE* stream) { stream->_flags |= _IO_ERR_SEEN; }

}  // namespace

ssize_t writeToFile(int file, const void* data, size_t length) {
  return writing(file, kAtPosition, length, [&](size_t count) {
    const iovec whole{const_cast<void*>(data), count};
    return mayMakeHoles(file, &whole, 1) ? writeWithHoles(file, &whole, 1)
                                         : PGSIM_NEXT(write)(file, data, count);
  });
}

ssize_t writePartsToFile(int file, const iovec* parts, int count) {
  return writingParts(file, kAtPosition, parts, count, [&](const iovec* some, int someCount) {
    return mayMakeHoles(file, some, someCount) ? writeWithHoles(file, some, someCount)
                                               : PGSIM_NEXT(writev)(file, some, someCount);
  });
}

// libc's streams reach the kernel unseen. So a followed one is emptied at each write, which gives
// a file that is no more whole than a real one could be.
size_t writeToStream(const void* data, size_t size, size_t count, FILE* stream) {
  const auto call = [&](const void* from, size_t items, size_t itemSize) {
    return PGSIM_NEXT(fwrite)(from, itemSize, items, stream);
  };
  if (!follows(FileOp::Write) || size == 0 || !Subject(stream->_fileno, true).isTheJobs()) {
    return call(data, count, size);
  }
  size_t done = 0;
  for (ssize_t written = flushStream(stream) == 0; written > 0 && done < size * count;) {
    written = followWriting(stream->_fileno, kAtPosition, size * count - done, [&](size_t some) {
      const size_t taken = call(static_cast<const char*>(data) + done, some, 1);
      return PGSIM_NEXT(fflush)(stream) == 0 ? static_cast<ssize_t>(taken) : -1;
    });
    done += std::max<ssize_t>(written, 0);
  }
  if (done < size * count) {
    markAsFailed(stream);
  }
  return done / size;
}

int flushStream(FILE* stream) {
  const auto call = [&] { return PGSIM_NEXT(fflush)(stream); };
  if (stream == nullptr || !follows(FileOp::Write) || __fpending(stream) == 0) {
    return call();
  }
  // A buffer cannot be written in part, so it goes as a single byte would: whole or not at all.
  const auto flushAll = [&](size_t some) -> ssize_t { return some == 0 ? 0 : call(); };
  if (followWriting(stream->_fileno, kAtPosition, 1, flushAll) == 0) {
    return 0;
  }
  __fpurge(stream);
  markAsFailed(stream);
  return EOF;
}

}  // namespace pgsim::preload

using namespace pgsim;
using namespace pgsim::preload;

#define PGSIM_AT_AN_OFFSET(bits, Offset)                                                         \
  ssize_t pread##bits(int file, void* data, size_t length, Offset at) {                          \
    return reading(file, [&] { return PGSIM_NEXT(pread##bits)(file, data, length, at); });       \
  }                                                                                              \
  ssize_t preadv##bits(int file, const iovec* parts, int count, Offset at) {                     \
    return reading(file, [&] { return PGSIM_NEXT(preadv##bits)(file, parts, count, at); });      \
  }                                                                                              \
  ssize_t pwrite##bits(int file, const void* data, size_t length, Offset at) {                   \
    return writing(file, at, length,                                                             \
                   [&](size_t some) { return PGSIM_NEXT(pwrite##bits)(file, data, some, at); }); \
  }                                                                                              \
  ssize_t pwritev##bits(int file, const iovec* parts, int count, Offset at) {                    \
    return writingParts(file, at, parts, count, [&](const iovec* some, int someCount) {          \
      return PGSIM_NEXT(pwritev##bits)(file, some, someCount, at);                               \
    });                                                                                          \
  }                                                                                              \
  ssize_t sendfile##bits(int target, int source, Offset* from, size_t length) noexcept {         \
    return copying(source, from, target, kAtPosition, length, [&](size_t some) {                 \
      return PGSIM_NEXT(sendfile##bits)(target, source, from, some);                             \
    });                                                                                          \
  }                                                                                              \
  int ftruncate##bits(int file, Offset length) noexcept {                                        \
    return growing(file, [&] { return PGSIM_NEXT(ftruncate##bits)(file, length); });             \
  }                                                                                              \
  int fallocate##bits(int file, int mode, Offset at, Offset length) {                            \
    return growing(file, [&] { return PGSIM_NEXT(fallocate##bits)(file, mode, at, length); });   \
  }                                                                                              \
  int posix_fallocate##bits(int file, Offset at, Offset length) {                                \
    return growing(file, [&] { return PGSIM_NEXT(posix_fallocate##bits)(file, at, length); });   \
  }

extern "C" {

PGSIM_AT_AN_OFFSET(, off_t)
PGSIM_AT_AN_OFFSET(64, off64_t)

// Python's os.preadv and os.pwritev call these two.
ssize_t preadv64v2(int file, const iovec* parts, int count, off64_t at, int flags) {
  return reading(file, [&] { return PGSIM_NEXT(preadv64v2)(file, parts, count, at, flags); });
}

ssize_t pwritev64v2(int file, const iovec* parts, int count, off64_t at, int flags) {
  return writingParts(file, at, parts, count, [&](const iovec* some, int someCount) {
    return PGSIM_NEXT(pwritev64v2)(file, some, someCount, at, flags);
  });
}

ssize_t read(int file, void* data, size_t length) {
  const void* caller = __builtin_return_address(0);
  return reading(file, [&] { return readWithinLimit(file, data, length, caller); });
}

ssize_t readv(int file, const iovec* parts, int count) {
  return reading(file, [&] { return PGSIM_NEXT(readv)(file, parts, count); });
}

size_t fread(void* data, size_t size, size_t count, FILE* stream) {
  const ssize_t items = reading(
      stream->_fileno, [&]() -> ssize_t { return PGSIM_NEXT(fread)(data, size, count, stream); });
  if (items < 0) {
    markAsFailed(stream);
  }
  return std::max<ssize_t>(items, 0);
}

ssize_t copy_file_range(int source, off64_t* from, int target, off64_t* to, size_t length,
                        unsigned flags) {
  return copying(source, from, target, to == nullptr ? kAtPosition : *to, length, [&](size_t some) {
    return PGSIM_NEXT(copy_file_range)(source, from, target, to, some, flags);
  });
}

int fflush(FILE* stream) { return flushStream(stream); }

int fsync(int file) {
  return syncing(file, [&] { return PGSIM_NEXT(fsync)(file); });
}

int fdatasync(int file) {
  return syncing(file, [&] { return PGSIM_NEXT(fdatasync)(file); });
}

void sync() noexcept {
  PGSIM_NEXT(sync)();
  noteAllSynced();
}

int syncfs(int file) noexcept {
  const int result = PGSIM_NEXT(syncfs)(file);
  if (result == 0) {
    noteAllSynced();
  }
  return result;
}

int msync(void* address, size_t length, int flags) {
  const int result = PGSIM_NEXT(msync)(address, length, flags);
  if (result == 0 && (flags & MS_SYNC) != 0 && follows(FileOp::Sync)) {
    noteMappingSynced(address);
  }
  return result;
}
}
