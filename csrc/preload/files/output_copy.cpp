// The ranks share their standard streams, so each also keeps a timed copy of what it writes to
// them. pgsim/record/output.py reads it.
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <utility>

#include "core/record/file_header.h"
#include "core/record/output_piece.h"
#include "preload/files/contents.h"
#include "preload/files/watch.h"
#include "preload/time/timed_wait.h"

extern "C" int __vfprintf_chk(FILE* stream, int flag, const char* format, va_list values);

namespace {

using pgsim::OutputPiece;

// The start is kept, and the rest goes round two files of this size.
constexpr off_t kFileBytes = 2 << 20;

char copyPath[PATH_MAX];
std::atomic<bool> startIsFull{false};

struct NameWith {
  explicit NameWith(const char* suffix) {
    std::snprintf(path, sizeof path, "%s%s", copyPath, suffix);
  }
  char path[PATH_MAX + 16];
};

void rotate(const char* fullPath) {
  const NameWith older(".older");
  // Its bytes are dropped, and its name stays to say so.
  if (const NameWith dropped(".dropped"); rename(older.path, dropped.path) == 0) {
    [[maybe_unused]] const int result = truncate(dropped.path, 0);
  }
  rename(fullPath, older.path);
}

void appendPiece(const void* data, int64_t length, int64_t flags) {
  const pgsim::preload::OwnCalls own;
  const int savedErrno = errno;
  const bool isStart = !startIsFull;
  const NameWith name(isStart ? "" : ".latest");
  if (const int file = open(name.path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
      file >= 0) {
    OutputPiece piece{pgsim::preload::simulatedNow(), length | flags};
    pgsim::FileHeader header = pgsim::kOutputHeader;
    const bool isEmpty = lseek(file, 0, SEEK_END) == 0;
    const iovec parts[] = {{&header, isEmpty ? sizeof header : 0},
                           {&piece, sizeof piece},
                           {const_cast<void*>(data), size_t(length)}};
    syscall(SYS_writev, file, parts, 3);
    if (lseek(file, 0, SEEK_CUR) >= kFileBytes) {
      isStart ? void(startIsFull = true) : rotate(name.path);
    }
    close(file);
  }
  errno = savedErrno;
}

// Single characters wait here for the end of their line, as they do in libc's own buffer.
struct Characters {
  char text[256];
  int length;
};
__attribute__((tls_model("initial-exec"))) thread_local Characters pending;

__attribute__((destructor)) void flushCharacters() {
  if (const int length = std::exchange(pending.length, 0)) {
    appendPiece(pending.text, length, 0);
  }
}

void copyOutput(bool isStandard, const void* data, ssize_t length, int64_t flags = 0) {
  if (!isStandard || copyPath[0] == '\0') {
    return;
  }
  flushCharacters();
  for (ssize_t done = 0; done < length; done += kFileBytes) {
    appendPiece(static_cast<const char*>(data) + done, std::min<int64_t>(length - done, kFileBytes),
                flags);
  }
}

bool isStandard(int descriptor) { return descriptor == 1 || descriptor == 2; }
bool isStandard(FILE* stream) { return stream == stdout || stream == stderr; }

int copyCharacter(FILE* stream, int written) {
  if (isStandard(stream) && copyPath[0] != '\0' && written != EOF) {
    pending.text[pending.length++] = static_cast<char>(written);
    if (written == '\n' || pending.length == sizeof pending.text) {
      flushCharacters();
    }
  }
  return written;
}

int printAndCopy(FILE* stream, int checks, const char* format, va_list values) {
  if (isStandard(stream) && copyPath[0] != '\0') {
    char text[2048];
    va_list again;
    va_copy(again, values);
    std::vsnprintf(text, sizeof text, format, again);
    va_end(again);
    copyOutput(true, text, std::strlen(text));
  }
  return __vfprintf_chk(stream, checks, format, values);
}

}  // namespace

#define PGSIM_PRINT(stream, checks)                                \
  va_list values;                                                  \
  va_start(values, format);                                        \
  const int length = printAndCopy(stream, checks, format, values); \
  va_end(values);                                                  \
  return length

extern "C" {

// For this process and those that it forks.
void pgsim_copy_output(const char* path) {
  std::snprintf(copyPath, sizeof copyPath, "%s", path);
  startIsFull = false;
  pending.length = 0;
}

ssize_t write(int descriptor, const void* data, size_t length) {
  const ssize_t written = pgsim::preload::writeToFile(descriptor, data, length);
  copyOutput(isStandard(descriptor), data, written, OutputPiece::kIsDirect);
  return written;
}

ssize_t writev(int descriptor, const iovec* parts, int count) {
  const ssize_t written = pgsim::preload::writePartsToFile(descriptor, parts, count);
  for (ssize_t left = isStandard(descriptor) ? written : 0; left > 0; left -= parts++->iov_len) {
    copyOutput(true, parts->iov_base, left < ssize_t(parts->iov_len) ? left : parts->iov_len,
               OutputPiece::kIsDirect);
  }
  return written;
}

// libc's streams go round write().
size_t fwrite(const void* data, size_t size, size_t count, FILE* stream) {
  copyOutput(isStandard(stream), data, size * count);
  return pgsim::preload::writeToStream(data, size, count, stream);
}

int fputs(const char* text, FILE* stream) {
  copyOutput(isStandard(stream), text, std::strlen(text));
  return PGSIM_NEXT(fputs)(text, stream);
}

int puts(const char* text) {
  copyOutput(true, text, std::strlen(text));
  copyCharacter(stdout, '\n');
  return PGSIM_NEXT(puts)(text);
}

int fputc(int character, FILE* stream) {
  return copyCharacter(stream, PGSIM_NEXT(fputc)(character, stream));
}
int putc(int character, FILE* stream) {
  return copyCharacter(stream, PGSIM_NEXT(putc)(character, stream));
}

int printf(const char* format, ...) { PGSIM_PRINT(stdout, 0); }
int fprintf(FILE* stream, const char* format, ...) { PGSIM_PRINT(stream, 0); }
int __printf_chk(int checks, const char* format, ...) { PGSIM_PRINT(stdout, checks); }
int __fprintf_chk(FILE* stream, int checks, const char* format, ...) {
  PGSIM_PRINT(stream, checks);
}
}
