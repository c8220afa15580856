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
  // Ray's daemons, and its part of each worker. Only the job connects to their listeners too.
  Cluster,
  // A vendor's kernels or their compiler, which torch loads. Only authorOfLibraryAt tells it from
  // Other.
  Kernels,
};

bool isLauncher();
Author authorOfLibraryAt(const void* address);
// All the code of a launcher's process is the framework's, and that of a daemon the cluster's.
Author authorOf(const void* returnAddress);
// The same, but a wait in the cluster's code is the job's own if the job's Python has asked for it.
Author authorOfWait(const void* returnAddress);

}  // namespace pgsim::preload
#pragma GCC visibility pop
