#include "core/device/copies.h"

#include "core/device/host.h"

namespace pgsim {
namespace {

std::vector<Access> accessesOfCopy(const void* to, const void* from, size_t bytes) {
  std::vector<Access> accesses;
  for (const auto& [data, mode] : {std::pair{from, Access::kRead}, {to, Access::kWrite}}) {
    if (const auto range = Host::instance().memoryMap().find(data)) {
      const bool isOnDevice = range->kind == MemoryRange::Kind::Device;
      accesses.push_back({ByteRange::at(data, bytes), mode,
                          isOnDevice ? Access::Memory::Device : Access::Memory::Pinned});
    }
  }
  return accesses;
}

const char* nameOfCopy(const void* from) { return from == nullptr ? "fill" : "copy"; }

}  // namespace

void noteCopy(Stream& stream, const void* to, const void* from, size_t bytes) {
  if (RaceChecker& checker = RaceChecker::instance(); checker.isOn()) {
    checker.launch(stream.timeline(), checker.originHere(nameOfCopy(from)),
                   accessesOfCopy(to, from, bytes));
  }
}

void noteCopyByHost(const void* to, const void* from, size_t bytes) {
  if (RaceChecker& checker = RaceChecker::instance(); checker.isOn()) {
    for (const Access& access : accessesOfCopy(to, from, bytes)) {
      checker.accessFromHost(nameOfCopy(from), access);
    }
  }
}

}  // namespace pgsim
