#include "core/transport/shared_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <system_error>

#include "core/base/descriptor.h"
#include "core/transport/comm_error.h"

namespace pgsim {
namespace {

struct SharedFiles {
  std::mutex mutex;  // Guards both, which are keyed by nonce.
  std::set<uint64_t> offered;
  std::map<uint64_t, std::weak_ptr<SharedFile>> mapped;
};

SharedFiles& sharedFiles() {
  static auto& files = *new SharedFiles;
  return files;
}

std::string memfdName(uint64_t nonce) { return "pgsim-" + std::to_string(nonce); }

[[noreturn]] void throwSystemFailure(const std::string& action) {
  throw CommFailure(CommError::System,
                    "pgsim cannot " + action + ": " + std::generic_category().message(errno));
}

[[noreturn]] void throwSizeMismatch() {
  throw CommFailure(CommError::BadMembers, "the ranks disagree on the communicator's size");
}

// Process ids and descriptor numbers are reused, so only the name proves that this is our file.
bool leadsTo(const std::string& path, uint64_t nonce) {
  char target[64] = {};
  return readlink(path.c_str(), target, sizeof target - 1) > 0 &&
         std::string_view(target).starts_with("/memfd:" + memfdName(nonce));
}

std::span<std::byte> mapPart(int descriptor, size_t offset, size_t bytes) {
  void* base =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, descriptor, offset);
  if (base == MAP_FAILED) {
    throwSystemFailure("map shared memory");
  }
  // A core dump would touch every page of the sparse file.
  madvise(base, bytes, MADV_DONTDUMP);
  return {static_cast<std::byte*>(base), bytes};
}

int duplicate(int descriptor) {
  const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) {
    throwSystemFailure("keep shared memory open");
  }
  return copy;
}

}  // namespace

GroupId SharedFile::offer() {
  std::random_device entropy;
  const uint64_t nonce = uint64_t{entropy()} << 32 | entropy();
  const int descriptor = memfd_create(memfdName(nonce).c_str(), MFD_CLOEXEC);
  if (descriptor < 0) {
    throwSystemFailure("create shared memory");
  }
  const std::lock_guard lock(sharedFiles().mutex);
  sharedFiles().offered.insert(nonce);
  return {nonce, getpid(), descriptor};
}

void SharedFile::withdraw(const GroupId& id) {
  const std::lock_guard lock(sharedFiles().mutex);
  if (sharedFiles().offered.erase(id.nonce) != 0) {
    close(id.descriptor);
  }
}

std::shared_ptr<SharedFile> SharedFile::map(const GroupId& id, size_t bytes, size_t laterBytes) {
  const size_t total = bytes + laterBytes;
  const std::lock_guard lock(sharedFiles().mutex);
  auto& mapped = sharedFiles().mapped;
  std::erase_if(mapped, [](const auto& entry) { return entry.second.expired(); });
  if (auto file = mapped[id.nonce].lock()) {
    if (file->fileBytes_ != total) {
      throwSizeMismatch();
    }
    return file;
  }

  const std::string path =
      "/proc/" + std::to_string(id.pid) + "/fd/" + std::to_string(id.descriptor);
  const Descriptor descriptor(leadsTo(path, id.nonce) ? open(path.c_str(), O_RDWR | O_CLOEXEC)
                                                      : -1);
  if (!descriptor.valid() && (errno == EACCES || errno == EMFILE)) {
    throwSystemFailure("open " + path);
  }
  if (!leadsTo("/proc/self/fd/" + std::to_string(descriptor.get()), id.nonce)) {
    throw CommFailure(CommError::Refused,
                      "process " + std::to_string(id.pid) + " (the communicator id is stale)");
  }

  struct stat status{};
  const bool sized = descriptor.lock() && fstat(descriptor.get(), &status) == 0 &&
                     (status.st_size != 0 || ftruncate(descriptor.get(), total) == 0);
  // Closing would not unlock: the mapping keeps the file open.
  flock(descriptor.get(), LOCK_UN);
  if (!sized) {
    throwSystemFailure("size shared memory");
  }
  if (status.st_size != 0 && static_cast<size_t>(status.st_size) != total) {
    throwSizeMismatch();
  }
  auto file = std::make_shared<SharedFile>(descriptor.get(), bytes, laterBytes);
  mapped[id.nonce] = file;
  return file;
}

SharedFile::SharedFile(int descriptor, size_t bytes, size_t laterBytes)
    : fileBytes_(bytes + laterBytes),
      descriptor_(laterBytes == 0 ? -1 : duplicate(descriptor)),
      first_(mapPart(descriptor, 0, bytes)) {}

SharedFile::~SharedFile() {
  munmap(first_.data(), first_.size());
  for (const auto& [offset, window] : windows_) {
    munmap(window.data(), window.size());
  }
}

std::byte* SharedFile::window(size_t offset, size_t bytes) {
  const size_t lead = offset % getpagesize();
  const std::lock_guard lock(mutex_);
  std::span<std::byte>& window = windows_[offset];
  if (window.empty()) {
    window = mapPart(descriptor_.get(), offset - lead, lead + bytes);
  }
  return window.data() + lead;
}

}  // namespace pgsim
