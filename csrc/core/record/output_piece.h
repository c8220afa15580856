#pragma once

#include <cstdint>

namespace pgsim {

// What comes before each piece in the copy of a process's output. pgsim/record/output.py reads it.
struct OutputPiece {
  // It was written to the descriptor itself, as Python does and C++ logs do not.
  static constexpr int64_t kIsDirect = int64_t{1} << 32;

  int64_t time;
  int64_t lengthAndFlags;
};

}  // namespace pgsim
