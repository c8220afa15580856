// Whose code has called one of the interposed functions.
#pragma once

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

enum class Author {
  // torch, torch_npu or pgsim. Their loops look at the clock rather than count their waits, and
  // only the job connects to their listeners.
  Framework = 1,
  Interpreter,
  Other,
};

// All the code of a launcher's process is the framework's.
Author authorOf(const void* returnAddress);

}  // namespace pgsim::preload
#pragma GCC visibility pop
