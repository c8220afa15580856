// Wrong values that come with no error.
#pragma once

#include "core/numerics/reduce.h"

namespace pgsim {

struct Corruption {
  enum class With { Nan, Inf, Bitflip };
  enum class In { Input, Output, Gradient };

  With with = With::Nan;
  In in = In::Input;
  uint64_t salt = 0;
};

// What one side of a collective holds on this rank. Only floats have a NaN or an infinity.
enum class Contents { Nothing, Integers, Floats };

inline bool canCorrupt(const Corruption& corruption, Contents contents) {
  return contents == Contents::Floats ||
         (contents == Contents::Integers && corruption.with == Corruption::With::Bitflip);
}

// Changes one element, chosen by the salt. A flipped bit leaves a finite value finite.
void corrupt(void* data, size_t count, DataType type, const Corruption& corruption);

// What a mismatched collective leaves: a finite value in every type.
void fillWithGarbage(void* data, size_t bytes);

}  // namespace pgsim
