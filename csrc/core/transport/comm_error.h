#pragma once

#include <stdexcept>
#include <string>

namespace pgsim {

enum class CommError {
  None,
  Device,
  System,
  Internal,
  InvalidArgument,
  InvalidUsage,
  Remote,
  OutOfMemory,   // The device has no room for the library's buffers.
  LinkDown,      // The network gave up on a cut link.
  Unanswered,    // The network gave up on a peer that has gone.
  Closed,        // A peer's socket closed.
  Refused,       // A peer had left before this rank came to connect to it.
  SharedDevice,  // Two ranks are on one device.
  BadMembers,    // The ranks disagree on the size, or two have one rank.
  JoinTimeout,   // These three are the limits in Rules.
  ConnectTimeout,
  BatchTimeout,
  LinkMismatch,  // The calls that make a connection differ.
};

// A failure that the vendor's interface turns into its own result code and last-error text.
class CommFailure : public std::runtime_error {
 public:
  CommFailure(CommError code, const std::string& message)
      : std::runtime_error(message), code_(code) {}
  CommError code() const { return code_; }

 private:
  CommError code_;
};

}  // namespace pgsim
