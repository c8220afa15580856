#include "preload/files/holes.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "preload/files/watch.h"
#include "preload/time/timed_wait.h"

namespace pgsim::preload {
namespace {

constexpr size_t kHoleBytes = 256 << 10;

bool addHole(int file, const char* data, size_t length) {
  if (length < 2 || data[0] != 0 || std::memcmp(data, data + 1, length - 1) != 0) {
    return false;
  }
  const off_t end = lseek(file, 0, SEEK_CUR) + length;
  return PGSIM_NEXT(ftruncate)(file, end) == 0 && lseek(file, end, SEEK_SET) == end;
}

}  // namespace

bool mayMakeHoles(int file, const iovec* parts, int count) {
  struct stat status{};
  return watch().makesHoles != 0 && count > 0 &&
         std::any_of(parts, parts + count,
                     [](const iovec& part) { return part.iov_len >= kHoleBytes; }) &&
         fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
         lseek(file, 0, SEEK_CUR) == status.st_size;
}

ssize_t writeWithHoles(int file, const iovec* parts, int count) {
  ssize_t total = 0;
  for (const iovec& part : std::span(parts, count)) {
    for (size_t done = 0; done < part.iov_len; done += kHoleBytes) {
      const char* data = static_cast<const char*>(part.iov_base) + done;
      const ssize_t length = std::min(kHoleBytes, part.iov_len - done);
      const ssize_t written =
          addHole(file, data, length) ? length : PGSIM_NEXT(write)(file, data, length);
      if (written != length) {
        return written < 0 && total == 0 ? written : total + std::max<ssize_t>(written, 0);
      }
      total += length;
    }
  }
  return total;
}

}  // namespace pgsim::preload
