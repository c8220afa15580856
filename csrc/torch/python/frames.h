// Reads the calling thread's Python frames with no GIL. Operators run without it, some under locks
// that its holder may want, and a thread's own frames cannot change while it is in one.
#pragma once

#include <Python.h>

#include <span>
#include <string>

namespace pgsim {

struct PythonFrame {
  PyCodeObject* code;
  int instruction;  // In bytes.

  // It tells apart code objects that have had the same address.
  uint64_t hash() const;
  std::string file() const;
  std::string function() const;
  int line() const;
};

// Fills the start of `room`, the innermost first. They are valid until the operator returns.
std::span<PythonFrame> framesOfThisThread(std::span<PythonFrame> room);

}  // namespace pgsim
