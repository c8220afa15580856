// A tensor's bytes, for the race checker. The operators and the bindings share this header.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/order/footprint.h"

namespace pgsim {

// Empty unless the tensor is a strided view of real memory.
inline Footprint footprintOf(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const c10::Storage& storage = impl.unsafe_storage();
  if (!storage || impl.is_python_dispatch() || impl.is_nested() || impl.is_mkldnn() ||
      storage.data() == nullptr || impl.numel() == 0) {
    return ByteRange{};
  }
  const auto width = static_cast<int64_t>(impl.itemsize());
  const auto* data = static_cast<const std::byte*>(storage.data()) + impl.storage_offset() * width;
  if (impl.is_non_overlapping_and_dense()) {
    return ByteRange::at(data, impl.numel() * width);
  }
  std::vector<Footprint::Dimension> dimensions;
  for (int64_t dimension = 0; dimension < impl.dim(); ++dimension) {
    dimensions.push_back({impl.sizes()[dimension], impl.strides()[dimension] * width});
  }
  return {data, impl.itemsize(), std::move(dimensions)};
}

}  // namespace pgsim
