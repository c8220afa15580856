// ProcessGroupNCCL2 has few virtual functions, but torch calls the others through its import table.
#pragma once

#include <dlfcn.h>

#include <cstring>

#include "core/base/rebind.h"
#include "core/record/invariant.h"

namespace pgsim::nccl2 {

// Sends every call of a member function that is not virtual to `replacement`, and returns the
// original. In the Itanium ABI such a member's pointer starts with its address, and it takes its
// object as a first argument.
template <class Group, class Result, class... Arguments>
auto intercept(Result (Group::*member)(Arguments...), Result (*replacement)(Group&, Arguments...)) {
  void* original = nullptr;
  std::memcpy(&original, &member, sizeof original);
  Dl_info symbol{};
  PGSIM_ASSERT(dladdr(original, &symbol) != 0 && symbol.dli_saddr == original);
  pgsim_rebind_function(symbol.dli_sname, reinterpret_cast<void*>(replacement));
  // The compiler takes `original` for a constant, and may load it again from the rewritten table.
  return reinterpret_cast<decltype(replacement)>(symbol.dli_saddr);
}

// The same for a virtual function, in every object of the class of `object`. Such a member's
// pointer starts with its offset in the table, which x86-64 marks in the lowest bit.
template <class Base, class Result, class... Arguments>
auto overrideFor(Base& object, Result (Base::*member)(Arguments...),
                 Result (*replacement)(Base&, Arguments...)) {
  size_t offset = 0;
  std::memcpy(&offset, &member, sizeof offset);
  void** table = nullptr;
  std::memcpy(&table, static_cast<void*>(&object), sizeof table);
  void** entry = table + offset / sizeof(void*);
  const auto original = reinterpret_cast<decltype(replacement)>(*entry);
  PGSIM_ASSERT(pgsim_rewrite_entry(entry, reinterpret_cast<void*>(replacement)));
  return original;
}

}  // namespace pgsim::nccl2
