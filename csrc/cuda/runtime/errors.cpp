// Names and texts of the errors that the stand-in can return. Jobs match on the vendor's wording.
#include "cuda/context/context.h"

namespace {

struct ErrorText {
  cudaError_t code;
  const char* name;
  const char* text;
};

#define PGSIM_ERROR(code, text) {code, #code, text}
constexpr ErrorText kErrorTexts[] = {
    PGSIM_ERROR(cudaSuccess, "no error"),
    PGSIM_ERROR(cudaErrorInvalidValue, "invalid argument"),
    PGSIM_ERROR(cudaErrorMemoryAllocation, "out of memory"),
    PGSIM_ERROR(cudaErrorInitializationError, "initialization error"),
    PGSIM_ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    PGSIM_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    PGSIM_ERROR(cudaErrorPeerAccessUnsupported,
                "peer access is not supported between these two devices"),
    PGSIM_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    PGSIM_ERROR(cudaErrorNotReady, "device not ready"),
    PGSIM_ERROR(cudaErrorDevicesUnavailable, "CUDA-capable device(s) is/are busy or unavailable"),
    PGSIM_ERROR(cudaErrorECCUncorrectable, "uncorrectable ECC error encountered"),
    PGSIM_ERROR(cudaErrorNvlinkUncorrectable,
                "uncorrectable NVLink error detected during the execution"),
    PGSIM_ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    PGSIM_ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
    PGSIM_ERROR(cudaErrorAssert, "device-side assert triggered"),
    PGSIM_ERROR(cudaErrorHostMemoryAlreadyRegistered,
                "part or all of the requested memory range is already mapped"),
    PGSIM_ERROR(cudaErrorHostMemoryNotRegistered,
                "pointer does not correspond to a registered memory region"),
    PGSIM_ERROR(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
    PGSIM_ERROR(cudaErrorStreamCaptureUnsupported,
                "operation not permitted when stream is capturing"),
    PGSIM_ERROR(cudaErrorStreamCaptureInvalidated,
                "operation failed due to a previous error during capture"),
    PGSIM_ERROR(cudaErrorStreamCaptureMerge,
                "operation would result in a merge of separate capture sequences"),
    PGSIM_ERROR(cudaErrorStreamCaptureUnmatched,
                "capture was not ended in the same stream as it began"),
    PGSIM_ERROR(cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"),
    PGSIM_ERROR(cudaErrorStreamCaptureIsolation,
                "dependency created on uncaptured work in another stream"),
    PGSIM_ERROR(cudaErrorStreamCaptureImplicit,
                "operation would make the legacy stream depend on a capturing blocking stream"),
    PGSIM_ERROR(cudaErrorCapturedEvent,
                "operation not permitted on an event last recorded in a capturing stream"),
    PGSIM_ERROR(cudaErrorStreamCaptureWrongThread,
                "attempt to terminate a thread-local capture sequence from another thread"),
    PGSIM_ERROR(cudaErrorNotSupported, "operation not supported"),
};
#undef PGSIM_ERROR

ErrorText errorText(cudaError_t code) {
  for (const ErrorText& known : kErrorTexts) {
    if (known.code == code) {
      return known;
    }
  }
  return {code, "unrecognized error code", "unrecognized error code"};
}

}  // namespace

extern "C" {

const char* cudaGetErrorName(cudaError_t error) { return errorText(error).name; }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorNotSupported ? pgsim::cuda::refusalText() : errorText(error).text;
}
}
