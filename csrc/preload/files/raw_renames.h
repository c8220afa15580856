// Rust's tempfile, with which safetensors saves, renames by a system call of its own and not
// through libc. A seccomp filter turns those of that one library into a signal, whose handler makes
// the call through this one.
#pragma once

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

// For this thread, and the code round `caller`, if `path` is such a temporary file's.
void catchRawRenames(const char* path, const void* caller);

}  // namespace pgsim::preload
#pragma GCC visibility pop
