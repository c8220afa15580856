// The calls that open and close files, and those that change what a folder lists.
#include <fcntl.h>
#include <stdio_ext.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "preload/files/asking.h"
#include "preload/files/contents.h"
#include "preload/files/journal.h"
#include "preload/files/raw_renames.h"
#include "preload/time/timed_wait.h"
#include "preload/time/uptime.h"

namespace pgsim::preload {
namespace {

// Most jobs plan no fault on files, and then this ends once the log has had its share.
bool followsNames() {
  const Watch& now = watch();
  return now.level != Watch::kOff && !OwnCalls::areUnderWay() &&
         (now.level > Watch::kNames || now.askedOps != 0 || hasRoomInLog());
}

// The files that this process has opened to write and not closed. With none, a close needs no look.
std::atomic<int> filesBeingWritten{0};

bool followsOpening(const char* name, int flags) {
  if (!followsNames() || name == nullptr || (flags & (O_PATH | O_DIRECTORY)) != 0) {
    return false;
  }
  return (flags & O_ACCMODE) != O_RDONLY || watch().asks(FileOp::Open) ||
         (!isImport(name, false) && takeLookAtReading());
}

bool followsClosing() {
  return (filesBeingWritten > 0 || watch().askedOps != 0 || watch().level > Watch::kNames) &&
         followsNames();
}

int failWith(Verdict verdict) {
  errno = verdict.error;
  return -1;
}

// `call` returns a descriptor.
template <class Call>
[[gnu::noinline]] int followOpening(int folder, const char* name, int flags, Call call,
                                    const void* caller) {
  const bool writes = (flags & O_ACCMODE) != O_RDONLY;
  Subject file(folder, name, Subject::Link::Followed, writes);
  const bool isNew = !file.exists() && (flags & O_CREAT) != 0;
  if (!file.isTheJobs() || !(file.isRegular() || isNew)) {
    return call();
  }
  if (const Verdict verdict = ask(FileOp::Open, file, writes); verdict.error != 0) {
    return failWith(verdict);
  }
  const int opened = call();
  if (opened >= 0) {
    file.lookAt(opened);
    if (isNew) {
      noteNameChanged(nullptr, &file);
    }
    if (isNew && (watch().asks(FileOp::Rename) || watch().level >= Watch::kOldNames)) {
      catchRawRenames(file.path(), caller);
    }
    filesBeingWritten += writes;
    noteOpened(file, writes);
  }
  return opened;
}

template <class Call>
int opening(int folder, const char* name, int flags, Call call,
            const void* caller = __builtin_return_address(0)) {
  const bool isFollowed = followsOpening(name, flags);
  return inJobTime(isFollowed ? followOpening(folder, name, flags, call, caller) : call(), name);
}

template <class Call>
FILE* openingStream(const char* name, const char* mode, Call call) {
  const int access = std::strchr(mode, '+') != nullptr ? O_RDWR : O_RDONLY;
  FILE* stream = nullptr;
  opening(AT_FDCWD, name, mode[0] == 'r' ? access : O_WRONLY | O_CREAT,
          [&] { return (stream = call()) == nullptr ? -1 : fileno(stream); });
  return stream;
}

// As in the kernel, the file is closed even if the call fails.
template <class Call>
[[gnu::noinline]] int followClosing(int descriptor, Call call) {
  const int savedErrno = errno;
  const bool writes = (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY;
  errno = savedErrno;
  if (!writes && !watch().asks(FileOp::Close)) {
    return call();
  }
  const Subject file(descriptor, writes);
  if (!file.isTheJobs() || !file.isRegular()) {
    return call();
  }
  const Verdict verdict = ask(FileOp::Close, file, writes);
  const int result = call();
  if (writes) {
    filesBeingWritten -= filesBeingWritten > 0;
    noteClosed(file);
  }
  return verdict.error == 0 ? result : failWith(verdict);
}

template <class Call>
int renaming(int folder, const char* name, int newFolder, const char* newName, unsigned flags,
             Call call) {
  if (!followsNames()) {
    return call();
  }
  const Subject from(folder, name, Subject::Link::Itself, true);
  const Subject to(newFolder, newName, Subject::Link::Itself, true);
  if (!from.exists() || !(from.isTheJobs() || to.isTheJobs())) {
    return call();
  }
  if (const Verdict verdict = ask(FileOp::Rename, from, true, {}, &to); verdict.error != 0) {
    return failWith(verdict);
  }
  if ((flags & RENAME_EXCHANGE) != 0 || std::strcmp(from.id(), to.id()) == 0) {
    return call();  // No file loses its name.
  }
  const Keepsake replaced = keep(to);
  const int result = call();
  if (result == 0) {
    noteNameChanged(&from, &to, replaced);
  }
  return result;
}

template <class Call>
int removing(int folder, const char* name, Call call) {
  if (!followsNames()) {
    return call();
  }
  const Subject file(folder, name, Subject::Link::Itself, true);
  if (!file.isTheJobs()) {
    return call();
  }
  if (const Verdict verdict = file.isRegular() ? ask(FileOp::Remove, file, true) : Verdict{};
      verdict.error != 0) {
    return failWith(verdict);
  }
  const Keepsake removed = keep(file);
  const int result = call();
  if (result == 0) {
    noteNameChanged(&file, nullptr, removed);
  }
  return result;
}

int afterMaking(int result, int folder, const char* name) {
  if (result >= 0 && watch().level >= Watch::kOldNames && followsNames()) {
    if (const Subject made(folder, name, Subject::Link::Itself, true); made.isTheJobs()) {
      noteNameChanged(nullptr, &made);
    }
  }
  return result;
}

}  // namespace
}  // namespace pgsim::preload

using namespace pgsim;
using namespace pgsim::preload;

#define PGSIM_TAKE_MODE                                                    \
  va_list rest;                                                            \
  va_start(rest, flags);                                                   \
  const mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(rest, mode_t) : 0; \
  va_end(rest)

// Those that end in _2 are what a program built with _FORTIFY_SOURCE calls.
#define PGSIM_OPEN(bits)                                                                   \
  int open##bits(const char* name, int flags, ...) {                                       \
    PGSIM_TAKE_MODE;                                                                       \
    return opening(AT_FDCWD, name, flags,                                                  \
                   [&] { return PGSIM_NEXT(open##bits)(name, flags, mode); });             \
  }                                                                                        \
  int openat##bits(int folder, const char* name, int flags, ...) {                         \
    PGSIM_TAKE_MODE;                                                                       \
    return opening(folder, name, flags,                                                    \
                   [&] { return PGSIM_NEXT(openat##bits)(folder, name, flags, mode); });   \
  }                                                                                        \
  int __open##bits##_2(const char* name, int flags) { return open##bits(name, flags, 0); } \
  int __openat##bits##_2(int folder, const char* name, int flags) {                        \
    return openat##bits(folder, name, flags, 0);                                           \
  }                                                                                        \
  int creat##bits(const char* name, mode_t mode) {                                         \
    return open##bits(name, O_WRONLY | O_CREAT | O_TRUNC, mode);                           \
  }                                                                                        \
  FILE* fopen##bits(const char* name, const char* mode) {                                  \
    return openingStream(name, mode, [&] { return PGSIM_NEXT(fopen##bits)(name, mode); }); \
  }

extern "C" {

PGSIM_OPEN()
PGSIM_OPEN(64)

int close(int file) {
  const auto call = [&] { return PGSIM_NEXT(close)(file); };
  return followsClosing() ? followClosing(file, call) : call();
}

int fclose(FILE* stream) {
  const auto call = [&] { return PGSIM_NEXT(fclose)(stream); };
  if (!followsClosing() || stream->_fileno < 0) {
    return call();
  }
  const int error = __fpending(stream) != 0 && flushStream(stream) != 0 ? errno : 0;
  const int result = followClosing(stream->_fileno, call);
  return error == 0 ? result : failWith({error});
}

int rename(const char* name, const char* newName) noexcept {
  return renaming(AT_FDCWD, name, AT_FDCWD, newName, 0,
                  [&] { return PGSIM_NEXT(rename)(name, newName); });
}

int renameat(int folder, const char* name, int newFolder, const char* newName) noexcept {
  return renaming(folder, name, newFolder, newName, 0,
                  [&] { return PGSIM_NEXT(renameat)(folder, name, newFolder, newName); });
}

int renameat2(int folder, const char* name, int newFolder, const char* newName,
              unsigned flags) noexcept {
  return renaming(folder, name, newFolder, newName, flags,
                  [&] { return PGSIM_NEXT(renameat2)(folder, name, newFolder, newName, flags); });
}

int unlink(const char* name) noexcept {
  return removing(AT_FDCWD, name, [&] { return PGSIM_NEXT(unlink)(name); });
}

int unlinkat(int folder, const char* name, int flags) noexcept {
  return removing(folder, name, [&] { return PGSIM_NEXT(unlinkat)(folder, name, flags); });
}

int remove(const char* name) noexcept {
  return removing(AT_FDCWD, name, [&] { return PGSIM_NEXT(remove)(name); });
}

int rmdir(const char* name) noexcept {
  return removing(AT_FDCWD, name, [&] { return PGSIM_NEXT(rmdir)(name); });
}

int mkdir(const char* name, mode_t mode) noexcept {
  return afterMaking(PGSIM_NEXT(mkdir)(name, mode), AT_FDCWD, name);
}

int mkdirat(int folder, const char* name, mode_t mode) noexcept {
  return afterMaking(PGSIM_NEXT(mkdirat)(folder, name, mode), folder, name);
}

int symlink(const char* target, const char* name) noexcept {
  return afterMaking(PGSIM_NEXT(symlink)(target, name), AT_FDCWD, name);
}

int symlinkat(const char* target, int folder, const char* name) noexcept {
  return afterMaking(PGSIM_NEXT(symlinkat)(target, folder, name), folder, name);
}
}
