// The static destructors of torch and of the vendor's libraries take their kernels off their lists.
// In a forked rank that takes most of a second and copies 100 MB, so pgsim/launcher/fast_exit.py
// may waive them.
#include <atomic>
#include <cstdlib>

#include "preload/time/callers.h"
#include "preload/time/timed_wait.h"

namespace {

struct ExitHandler {
  void (*function)(void*);
  void* argument;
};

std::atomic<bool> areWaived{false};

void runUnlessWaived(void* stored) {
  if (!areWaived) {
    const ExitHandler handler = *static_cast<ExitHandler*>(stored);
    std::free(stored);
    handler.function(handler.argument);
  }
}

}  // namespace

extern "C" {

int __cxa_atexit(void (*function)(void*), void* argument, void* library) noexcept {
  using namespace pgsim::preload;
  const Author author = authorOfLibraryAt(library);
  if (author != Author::Framework && author != Author::Kernels) {
    return PGSIM_NEXT(__cxa_atexit)(function, argument, library);
  }
  auto* stored = static_cast<ExitHandler*>(std::malloc(sizeof(ExitHandler)));
  if (stored == nullptr) {
    return -1;
  }
  *stored = {function, argument};
  return PGSIM_NEXT(__cxa_atexit)(runUnlessWaived, stored, library);
}

void pgsim_waive_framework_destructors() { areWaived = true; }
}
