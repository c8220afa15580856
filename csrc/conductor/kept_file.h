// A file of /proc that is read at every leap, where opening it would cost more than reading it.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/select.h>

#include <optional>
#include <string>
#include <utility>

#include "core/base/descriptor.h"

namespace pgsim::conductor {

class KeptFile {
 public:
  explicit KeptFile(std::string path) : path_(std::move(path)) {}

  // Its one short line. Empty if it cannot be read, as when its thread has ended.
  std::string read() {
    if (kept_) {
      return lineOf(*kept_);
    }
    const Descriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
    // Most are read only once.
    if (++reads_ == 2) {
      keep(file);
    }
    return lineOf(file);
  }

 private:
  static std::string lineOf(const Descriptor& file) {
    char line[256];
    const ssize_t size = pread(file.get(), line, sizeof line, 0);
    return {line, size > 0 ? static_cast<size_t>(size) : 0};
  }

  // The supervisor keeps the numbers that `select` can take, and half of all that it may open.
  void keep(const Descriptor& file) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    kept_.emplace(fcntl(file.get(), F_DUPFD_CLOEXEC, FD_SETSIZE));
    if (!kept_->valid() || static_cast<rlim_t>(kept_->get()) >= limit.rlim_cur / 2) {
      kept_.reset();
    }
  }

  const std::string path_;
  std::optional<Descriptor> kept_;
  size_t reads_ = 0;
};

}  // namespace pgsim::conductor
