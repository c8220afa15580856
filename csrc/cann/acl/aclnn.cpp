// ProcessGroupHCCL pads a gather's input with this operator, and goes round the dispatcher to do
// so. torch_npu names any other aclnn operator that it needs and does not find.
#include <cstring>

#include "cann/context/context.h"
#include "core/device/copies.h"

using namespace pgsim;
using namespace pgsim::cann;

struct aclTensor {
  std::byte* data;
  size_t bytes;
  bool contiguous;
};

struct aclIntArray {
  std::vector<int64_t> values;
};

struct aclScalar {};

struct aclOpExecutor {
  aclTensor from;
  aclTensor to;
};

namespace {

size_t widthOfAclType(aclDataType type) {
  switch (type) {
    case ACL_FLOAT16:
    case ACL_BF16:
    case ACL_INT16:
    case ACL_UINT16:
      return 2;
    case ACL_FLOAT:
    case ACL_INT32:
    case ACL_UINT32:
      return 4;
    case ACL_DOUBLE:
    case ACL_INT64:
    case ACL_UINT64:
    case ACL_COMPLEX64:
      return 8;
    case ACL_COMPLEX128:
      return 16;
    default:
      return 1;
  }
}

template <class T>
int destroy(const T* object) {
  delete object;
  return ACL_SUCCESS;
}

}  // namespace

extern "C" {

aclTensor* aclCreateTensor(const int64_t* sizes, uint64_t dimensions, aclDataType type,
                           const int64_t* strides, int64_t offset, aclFormat, const int64_t*,
                           uint64_t, void* storage) {
  int64_t count = 1;
  bool contiguous = true;
  for (uint64_t dimension = dimensions; dimension-- > 0;) {
    contiguous = contiguous && (sizes[dimension] == 1 || strides[dimension] == count);
    count *= sizes[dimension];
  }
  const size_t width = widthOfAclType(type);
  return new aclTensor{static_cast<std::byte*>(storage) + offset * width, count * width,
                       contiguous};
}

aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t count) {
  return new aclIntArray{{values, values + count}};
}

aclScalar* aclCreateScalar(void*, aclDataType) { return new aclScalar; }

int aclDestroyTensor(const aclTensor* tensor) { return destroy(tensor); }
int aclDestroyIntArray(const aclIntArray* array) { return destroy(array); }
int aclDestroyScalar(const aclScalar* scalar) { return destroy(scalar); }

// torch_npu frees what a refused operator never got, on a thread where an error would abort.
aclError aclDestroyDataBuffer(const aclDataBuffer*) { return ACL_SUCCESS; }

// The padding is never read, so its value does not matter.
int aclnnConstantPadNdGetWorkspaceSize(aclTensor* input, aclIntArray* padding, aclScalar*,
                                       aclTensor* output, uint64_t* workspace,
                                       aclOpExecutor** executor) {
  if (!input->contiguous || padding->values.size() != 2 || padding->values[0] != 0 ||
      output->bytes < input->bytes) {
    return refuse("aclnnConstantPadNd, except at the end of one contiguous row");
  }
  *workspace = 0;
  *executor = new aclOpExecutor{*input, *output};
  return ACL_SUCCESS;
}

int aclnnConstantPadNd(void*, uint64_t, aclOpExecutor* executor, aclrtStream stream) {
  const aclTensor from = executor->from;
  const aclTensor to = executor->to;
  noteCopy(resolve(stream).stream, to.data, from.data, from.bytes);
  resolve(stream).stream.launchBrief([=] { std::memcpy(to.data, from.data, from.bytes); });
  return destroy(executor);
}
}
