// A ticket carries what the framework knows about a collective down to the stand-in library, which
// sees only buffers.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/fault.h"

namespace pgsim {

struct GroupLabel {
  std::string name;
  std::string description;
  const void* backend = nullptr;
};

// While it lives, it describes the library calls that its thread makes.
class Ticket {
 public:
  // `sequenceNumber` is asked during the library call, when the framework has counted this one.
  Ticket(std::string_view op, GroupLabel group,
         std::function<std::optional<uint64_t>()> sequenceNumber);
  // For a library that is called on another thread: the collective has been matched already.
  explicit Ticket(std::vector<CollectiveEffect> effects);
  ~Ticket();
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;

  static Ticket* current();

  // True once: an operation counts as one event however many library calls it takes.
  bool punch();
  std::vector<CollectiveEffect> takeEffects();

  const std::string_view op;
  const GroupLabel group;
  const std::function<std::optional<uint64_t>()> sequenceNumber;

 private:
  Ticket* const outer_;
  bool punched_ = false;
  std::vector<CollectiveEffect> effects_;
};

}  // namespace pgsim
