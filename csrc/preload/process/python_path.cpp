// pgsim enters a Python process through a sitecustomize on PYTHONPATH. Launch scripts often replace
// that variable, so this puts the folder back, and reports a torch that got past it all the same.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "preload/process/job_log.h"

namespace {

__attribute__((constructor)) void putBootFolderFirst() {
  const char* boot = std::getenv("PGSIM_BOOT");
  const char* path = std::getenv("PYTHONPATH");
  if (boot == nullptr || dlsym(RTLD_DEFAULT, "Py_Initialize") == nullptr ||
      (path != nullptr && std::strncmp(path, boot, std::strlen(boot)) == 0)) {
    return;
  }
  const bool hasPath = path != nullptr && *path != '\0';
  char* joined = nullptr;
  if (asprintf(&joined, "%s%s%s", boot, hasPath ? ":" : "", hasPath ? path : "") >= 0) {
    setenv("PYTHONPATH", joined, /*overwrite=*/1);
    std::free(joined);
  }
}

bool isLoaded(const char* fileName) {
  const auto hasName = [](dl_phdr_info* object, size_t, void* name) -> int {
    return std::strstr(object->dlpi_name, static_cast<const char*>(name)) != nullptr;
  };
  return dl_iterate_phdr(hasName, const_cast<char*>(fileName)) != 0;
}

__attribute__((destructor)) void reportUnsimulatedTorch() {
  if (isLoaded("/libc10.so") && !isLoaded("/libpgsim_core.so")) {
    pgsim::preload::logEvent(
        getpid(), pgsim::events::kError,
        "a process used torch with no simulated devices; pgsim cannot enter python -I, -E or -S, "
        "or a program that is not Python");
  }
}

}  // namespace
