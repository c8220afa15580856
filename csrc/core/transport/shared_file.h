// Memory that processes share, such as the ranks of one communicator. It is a memfd, which peers
// open through /proc: it takes no room in /dev/shm, and the kernel frees it however the ranks end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "core/base/descriptor.h"

namespace pgsim {

// Names a shared file for as long as the process that made it lives and offers it.
struct GroupId {
  uint64_t nonce;
  int32_t pid;
  int32_t descriptor;
};

class SharedFile {
 public:
  // Makes an empty file and keeps it open for peers. Throws CommFailure.
  static GroupId offer();
  // Stops offering the file, if this process does. Those who have mapped it keep it.
  static void withdraw(const GroupId& id);

  // Maps `bytes` zeroed bytes. Ranks in one process share one mapping. Throws CommFailure if the
  // id is stale, or if an earlier caller asked for another size. `laterBytes` follow in the file,
  // and take no addresses until `window` is asked for them.
  static std::shared_ptr<SharedFile> map(const GroupId& id, size_t bytes, size_t laterBytes = 0);

  SharedFile(int descriptor, size_t bytes, size_t laterBytes);
  ~SharedFile();
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;

  std::byte* base() const { return first_.data(); }
  // Maps a part of the later bytes, once. One offset must always come with the same size.
  std::byte* window(size_t offset, size_t bytes);

 private:
  const size_t fileBytes_;
  const Descriptor descriptor_;  // Open only if there are later bytes.
  const std::span<std::byte> first_;
  std::mutex mutex_;
  std::map<size_t, std::span<std::byte>> windows_;  // By offset.
};

}  // namespace pgsim
