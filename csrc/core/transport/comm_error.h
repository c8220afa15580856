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
  LinkDown,      // The network gave up on a cut link.
  SharedDevice,  // Two ranks are on one device.
  SetupTimeout,  // A peer did not come within Limits::setup.
  LinkMismatch,  // The ranks' first collectives differ.
  BatchTimeout,  // A batch did not finish within Limits::batch.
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
