#include "core/transport/shared_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "core/transport/comm_error.h"

namespace pgsim {
namespace {

struct Sharing {
  struct Opened {
    std::shared_ptr<SharedFile> file;
    int count = 0;
  };

  std::mutex mutex;  // Guards both, which are keyed by address.
  std::map<const void*, SharedAllocation> offered;
  std::map<const void*, Opened> opened;
};

Sharing& sharing() {
  static auto& all = *new Sharing;
  return all;
}

}  // namespace

// Other allocations stay private, as the kernel gives shared memory no huge pages.
SharedAllocation shareAllocation(const MemoryRange& allocation) {
  const std::lock_guard lock(sharing().mutex);
  if (const auto found = sharing().offered.find(allocation.base);
      found != sharing().offered.end()) {
    return found->second;
  }
  if (sharing().opened.contains(allocation.base)) {
    throw CommFailure(CommError::InvalidArgument, "only the owner of memory can share it");
  }
  const SharedAllocation shared{SharedFile::offer(), allocation.bytes, allocation.device,
                                thisHost()};
  const auto file = SharedFile::map(shared.file, shared.bytes);
  const std::unique_lock noWrites(pageWriters());
  std::memcpy(file->base(), allocation.base, shared.bytes);
  if (mmap(allocation.base, shared.bytes, PROT_READ | PROT_WRITE,
           MAP_SHARED | MAP_FIXED | MAP_NORESERVE, shared.file.descriptor, 0) == MAP_FAILED) {
    throw CommFailure(CommError::System, "pgsim cannot share device memory");
  }
  return sharing().offered[allocation.base] = shared;
}

void stopSharing(const void* base) {
  const std::lock_guard lock(sharing().mutex);
  if (const auto shared = sharing().offered.extract(base)) {
    SharedFile::withdraw(shared.mapped().file);
  }
}

void* openAllocation(const SharedAllocation& shared) {
  if (shared.file.pid == getpid() || shared.host != thisHost()) {
    throw CommFailure(CommError::InvalidUsage, "it is this process's own, or another host's");
  }
  const std::lock_guard lock(sharing().mutex);
  const auto file = SharedFile::map(shared.file, shared.bytes);
  Sharing::Opened& opened = sharing().opened[file->base()];
  if (opened.count++ == 0) {
    opened.file = file;
    Host::instance().memoryMap().insert(
        {file->base(), shared.bytes, MemoryRange::Kind::Device, shared.device});
  }
  return file->base();
}

bool closeAllocation(void* base) {
  MemoryMap& memoryMap = Host::instance().memoryMap();
  if (const auto range = memoryMap.find(base)) {
    Host::instance().device(range->device).synchronize();
  }
  const std::lock_guard lock(sharing().mutex);
  const auto found = sharing().opened.find(base);
  if (found == sharing().opened.end()) {
    return false;
  }
  if (--found->second.count == 0) {
    memoryMap.take(base, MemoryRange::Kind::Device);
    sharing().opened.erase(found);
  }
  return true;
}

}  // namespace pgsim
