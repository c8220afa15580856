#include "core/device/full_size.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "core/base/counts.h"

namespace pgsim {
namespace {

constexpr size_t kComparedBytes = 4096;
constexpr std::byte kZeros[kComparedBytes] = {};

thread_local bool copiesDrop = false;

// With no `from`, it copies zeros.
void copyWhatDiffers(std::byte* to, const std::byte* from, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kComparedBytes) {
    const size_t some = std::min(kComparedBytes, bytes - done);
    const std::byte* source = from == nullptr ? kZeros : from + done;
    if (std::memcmp(to + done, source, some) != 0) {
      std::memmove(to + done, source, some);
    }
  }
}

}  // namespace

bool isFullSize() {
  static const bool isOn = !textFromEnvironment("PGSIM_FULL_SIZE").empty();
  return isOn;
}

void dropValues(void* start, size_t bytes) {
  static const size_t page = sysconf(_SC_PAGESIZE);
  auto* first = static_cast<std::byte*>(start);
  const size_t head = std::min(-reinterpret_cast<uintptr_t>(start) % page, bytes);
  const size_t whole = (bytes - head) / page * page;
  copyWhatDiffers(first, nullptr, head);
  madvise(first + head, whole, MADV_DONTNEED);
  copyWhatDiffers(first + head + whole, nullptr, bytes - head - whole);
}

void copyBytes(void* to, const void* from, size_t bytes) {
  dropsFloats(bytes)
      ? copyWhatDiffers(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes)
      : void(std::memmove(to, from, bytes));
}

void fillBytes(void* to, int value, size_t bytes) {
  value == 0 && dropsFloats(bytes) ? copyWhatDiffers(static_cast<std::byte*>(to), nullptr, bytes)
                                   : void(std::memset(to, value, bytes));
}

DroppingCopies::DroppingCopies(bool drops) : wereOn_(std::exchange(copiesDrop, drops)) {}
DroppingCopies::~DroppingCopies() { copiesDrop = wereOn_; }
bool DroppingCopies::areOn() { return copiesDrop; }

}  // namespace pgsim
