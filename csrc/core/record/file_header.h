// How each binary file of the record starts. pgsim/record/file_header.py reads it.
#pragma once

#include <cstdint>

namespace pgsim {

struct FileHeader {
  char magic[8];
  int64_t version = 2;  // Version 1 had no header.
};

constexpr FileHeader kCountersHeader{{'p', 'g', 's', 'i', 'm', 'C', 'N', 'T'}};
constexpr FileHeader kCallsHeader{{'p', 'g', 's', 'i', 'm', 'C', 'A', 'L'}};
constexpr FileHeader kOutputHeader{{'p', 'g', 's', 'i', 'm', 'O', 'U', 'T'}};

}  // namespace pgsim
