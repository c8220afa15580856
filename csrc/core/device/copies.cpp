#include "core/device/copies.h"

#include "core/device/host.h"

namespace pgsim {
namespace {

std::vector<Access> accessesOfCopy(const void* to, const void* from, size_t bytes) {
  std::vector<Access> accesses;
  addAccess(accesses, ByteRange::at(from, bytes), Access::kRead);
  addAccess(accesses, ByteRange::at(to, bytes), Access::kWrite);
  return accesses;
}

const char* nameOfCopy(const void* from) { return from == nullptr ? "fill" : "copy"; }

}  // namespace

void addAccess(std::vector<Access>& accesses, ByteRange range, Access::Mode mode) {
  if (const auto known = Host::instance().memoryMap().find(reinterpret_cast<void*>(range.begin))) {
    const bool isOnDevice = known->kind == MemoryRange::Kind::Device;
    accesses.push_back({range, mode, isOnDevice ? Access::Memory::Device : Access::Memory::Pinned});
  }
}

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
