#include "core/order/access.h"

#include <mutex>
#include <set>
#include <string>

namespace pgsim {

const char* lastingCopyOf(std::string_view name) {
  static std::mutex mutex;
  static auto& names = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return names.emplace(name).first->c_str();
}

}  // namespace pgsim
