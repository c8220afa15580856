// Memory that processes share, such as the ranks of one communicator. It is a memfd, which peers
// open through /proc: it takes no room in /dev/shm, and the kernel frees it however the ranks end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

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
  // id is stale, or if an earlier caller asked for another size.
  static std::shared_ptr<SharedFile> map(const GroupId& id, size_t bytes);

  SharedFile(std::byte* base, size_t bytes) : base_(base), bytes_(bytes) {}
  ~SharedFile();
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;

  std::byte* base() const { return base_; }

 private:
  std::byte* const base_;
  const size_t bytes_;
};

}  // namespace pgsim
