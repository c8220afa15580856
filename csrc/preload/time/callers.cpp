#include "preload/time/callers.h"

#include <link.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>

extern "C" [[gnu::weak]] void Py_Initialize();
extern "C" [[gnu::weak]] void* PyGILState_GetThisThreadState();

namespace pgsim::preload {
namespace {

constexpr const char* kFrameworkFiles[] = {
    "libtorch",    "libc10",     "libshm",      "torch_shm_manager", "libpgsim_core",
    "pgsim_torch", "libcuda.so", "libascendcl", "libpgsim_operators"};

constexpr const char* kClusterFiles[] = {"raylet", "gcs_server", "_raylet."};

constexpr const char* kKernelFiles[] = {"libcublas",   "libcudnn",    "libcufft",     "libcurand",
                                        "libcusolver", "libcusparse", "libnvJitLink", "libnvrtc"};

constexpr int kAuthorBits = 3;
// Other, unless one author stands for the whole process.
std::atomic<Author> authorOfProcess{Author::Other};
// Each holds an address, shifted left to make room for its author.
std::atomic<uintptr_t> knownCallers[509];

bool holds(const dl_phdr_info& object, uintptr_t address) {
  return std::any_of(object.dlpi_phdr, object.dlpi_phdr + object.dlpi_phnum, [&](const auto& part) {
    return part.p_type == PT_LOAD && address - object.dlpi_addr - part.p_vaddr < part.p_memsz;
  });
}

// Returns zero to go on to the next object.
int authorIfHolds(dl_phdr_info* object, size_t, void* address) {
  if (!holds(*object, reinterpret_cast<uintptr_t>(address))) {
    return 0;
  }
  const char* slash = std::strrchr(object->dlpi_name, '/');
  const char* name = slash == nullptr ? program_invocation_short_name : slash + 1;
  const auto startsName = [&](const char* start) {
    return std::strncmp(name, start, std::strlen(start)) == 0;
  };
  if (std::ranges::any_of(kFrameworkFiles, startsName)) {
    return static_cast<int>(Author::Framework);
  }
  if (std::ranges::any_of(kClusterFiles, startsName)) {
    return static_cast<int>(Author::Cluster);
  }
  if (std::ranges::any_of(kKernelFiles, startsName)) {
    return static_cast<int>(Author::Kernels);
  }
  const bool isPython =
      Py_Initialize != nullptr && holds(*object, reinterpret_cast<uintptr_t>(Py_Initialize));
  return static_cast<int>(isPython ? Author::Interpreter : Author::Other);
}

__attribute__((constructor)) void childrenAreNoLaunchers() {
  pthread_atfork(nullptr, nullptr, [] { authorOfProcess = Author::Other; });
}

}  // namespace

bool isLauncher() { return authorOfProcess == Author::Framework; }

Author authorOfLibraryAt(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  std::atomic<uintptr_t>& place = knownCallers[address % std::size(knownCallers)];
  uintptr_t known = place;
  if (known == 0 || known >> kAuthorBits != address) {
    const int author = dl_iterate_phdr(authorIfHolds, const_cast<void*>(pointer));
    place = known =
        address << kAuthorBits | (author == 0 ? static_cast<int>(Author::Other) : author);
  }
  return static_cast<Author>(known & ((1 << kAuthorBits) - 1));
}

Author authorOf(const void* returnAddress) {
  if (const Author author = authorOfProcess; author != Author::Other) {
    return author;
  }
  const Author author = authorOfLibraryAt(returnAddress);
  return author == Author::Kernels ? Author::Other : author;
}

// ray.get counts its waits towards its timeout.
Author authorOfWait(const void* returnAddress) {
  const Author author = authorOf(returnAddress);
  const bool isAsked = author == Author::Cluster && authorOfProcess != Author::Cluster &&
                       PyGILState_GetThisThreadState != nullptr &&
                       PyGILState_GetThisThreadState() != nullptr;
  return isAsked ? Author::Other : author;
}

}  // namespace pgsim::preload

using namespace pgsim::preload;

extern "C" void pgsim_mark_as_launcher() { authorOfProcess = Author::Framework; }
extern "C" void pgsim_mark_as_cluster() { authorOfProcess = Author::Cluster; }
