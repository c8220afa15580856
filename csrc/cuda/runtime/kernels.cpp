// The entry points that nvcc's generated code calls. No real kernel can run, so a launch is an
// error that names the kernel.
#include <cxxabi.h>

#include "cuda/context/context.h"

using namespace pgsim::cuda;

namespace {

// torch registers tens of thousands at import and next to none is looked up, so this is no map.
struct KernelNames {
  std::mutex mutex;  // Guards entries.
  std::vector<std::pair<const void*, const char*>> entries;
};

KernelNames& kernelNames() {
  static auto& names = *new KernelNames;
  return names;
}

std::string describeKernel(const void* hostStub) {
  constexpr size_t kMaxNameLength = 300;
  const std::lock_guard lock(kernelNames().mutex);
  for (const auto& [stub, mangled] : kernelNames().entries) {
    if (stub == hostStub) {
      const std::unique_ptr<char, decltype(&std::free)> readable(
          abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), &std::free);
      return "the CUDA kernel " +
             std::string(readable ? readable.get() : mangled).substr(0, kMaxNameLength);
    }
  }
  return "launching a CUDA kernel";
}

cudaError_t refuseLaunch(const void* hostStub) {
  refuse(describeKernel(hostStub));
  return uncheckedLaunchError() = noted(cudaErrorNotSupported);
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void*) {
  static void* module = nullptr;
  return &module;
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}
char __cudaInitModule(void**) { return 0; }

void __cudaRegisterFunction(void**, const char* hostStub, char*, const char* name) {
  const std::lock_guard lock(kernelNames().mutex);
  kernelNames().entries.emplace_back(hostStub, name);
}

unsigned __cudaPushCallConfiguration() { return 0; }
cudaError_t __cudaPopCallConfiguration() { return cudaSuccess; }

cudaError_t __cudaGetKernel(const void** kernel, const void* hostStub) {
  *kernel = hostStub;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel) { return refuseLaunch(kernel); }

cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void**, size_t, cudaStream_t) {
  return refuseLaunch(kernel);
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3, dim3, void**, size_t,
                                        cudaStream_t) {
  return refuseLaunch(kernel);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void* kernel, void**) {
  return refuseLaunch(kernel);
}
}
