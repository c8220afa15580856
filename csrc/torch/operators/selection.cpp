#include "torch/operators/selection.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/from_blob.h>

#include <cstring>

#include "torch/operators/operators.h"
#include "torch/tensors/footprint.h"

namespace pgsim {
namespace {

// Made with no kernel, so that it costs little and can be filled while the process exits.
class IndexCopy {
 public:
  explicit IndexCopy(const at::Tensor& index)
      : source_(footprintOf(index).bounds()),
        sizes_(index.sizes()),
        strides_(index.strides()),
        type_(index.scalar_type()) {
    if (index.is_cpu()) {
      fill();
    }
  }

  void fill() {
    if (bytes_.empty()) {
      bytes_.assign(reinterpret_cast<const std::byte*>(source_.begin),
                    reinterpret_cast<const std::byte*>(source_.end));
    }
  }

  at::Tensor tensor() { return at::from_blob(bytes_.data(), sizes_, strides_, type_); }

 private:
  ByteRange source_;
  c10::DimVector sizes_;
  c10::DimVector strides_;
  at::ScalarType type_;
  std::vector<std::byte> bytes_;
};

class IndexSelection final : public Selection {
 public:
  IndexSelection(Indexing indexing, const Stack& arguments)
      : indexing_(indexing),
        begin_(footprintOf(arguments[0].toTensor()).bounds().begin),
        width_(arguments[0].toTensor().itemsize()),
        sizes_(arguments[0].toTensor().sizes()),
        strides_(arguments[0].toTensor().strides()),
        dimension_(arguments[1].isInt() ? arguments[1].toInt() : 0) {
    const c10::IValue& given = arguments[arguments[1].isInt() ? 2 : 1];
    for (const c10::IValue& index : given.isList() ? given.toListRef() : c10::ArrayRef(given)) {
      auto& copy = indices_.emplace_back();
      if (index.isTensor() && index.toTensor().defined()) {
        copy.emplace(index.toTensor());
        picksNothing_ |= index.toTensor().numel() == 0;
      }
    }
  }

  bool picksNothing() const { return picksNothing_; }

  void fill() {
    for (std::optional<IndexCopy>& index : indices_) {
      if (index) {
        index->fill();
      }
    }
    std::atomic_ref<bool>{isFilled_}.store(true);
  }

  const std::vector<ByteRange>* ranges() override {
    if (!ranges_ && std::atomic_ref(isFilled_)) {
      const RaceChecker::Unseen unseen;
      const PlainKernelScope scope;
      try {
        ranges_ = rangesAt(offsets());
      } catch (const c10::Error&) {
        ranges_.emplace();  // An index is out of range, which has failed the device.
      }
    }
    return ranges_ ? &*ranges_ : nullptr;
  }

 private:
  at::Tensor pickFrom(const at::Tensor& source) {
    switch (indexing_) {
      case Indexing::Advanced: {
        c10::List<std::optional<at::Tensor>> list;
        for (std::optional<IndexCopy>& index : indices_) {
          list.push_back(index ? std::optional(index->tensor()) : std::nullopt);
        }
        return source.index(list);
      }
      case Indexing::Gather:
        return source.gather(dimension_, indices_[0]->tensor());
      case Indexing::Take:
        return source.take(indices_[0]->tensor());
      default:
        // index_fill_ takes negative ones.
        return source.index_select(
            dimension_, indices_[0]->tensor().flatten().remainder(source.size(dimension_)));
    }
  }

  // In elements. Each dimension's part is picked from a view that takes next to no memory.
  at::Tensor offsets() {
    at::Tensor sum = at::arange(1, at::kLong);
    for (size_t dimension = 0; dimension < sizes_.size(); ++dimension) {
      c10::DimVector shape(sizes_.size(), 1);
      shape[dimension] = sizes_[dimension];
      const at::Tensor steps = at::arange(sizes_[dimension], at::kLong).mul(strides_[dimension]);
      sum = sum.add(pickFrom(steps.view(shape).expand(sizes_)).flatten());
    }
    return std::get<0>(sum.sort());
  }

  std::vector<ByteRange> rangesAt(const at::Tensor& sorted) const {
    std::vector<ByteRange> ranges;
    for (const int64_t offset : std::span(sorted.const_data_ptr<int64_t>(), sorted.numel())) {
      const uintptr_t element = begin_ + offset * width_;
      if (ranges.empty() || ranges.back().end < element) {
        ranges.push_back({element, element});
      }
      ranges.back().end = element + width_;
    }
    return ranges;
  }

  const Indexing indexing_;
  const uintptr_t begin_;
  const size_t width_;
  const c10::DimVector sizes_;
  const c10::DimVector strides_;
  const int64_t dimension_;
  std::vector<std::optional<IndexCopy>> indices_;
  bool picksNothing_ = false;
  bool isFilled_ = false;  // A stream's thread sets it, so it is used through atomic_ref.
  std::optional<std::vector<ByteRange>> ranges_;
};

}  // namespace

Indexing indexingOf(const c10::OperatorHandle& op) {
  if (isOneOf(op, {"aten::_embedding_bag", "aten::_embedding_bag_forward_only",
                   "aten::embedding_renorm_"})) {
    return Indexing::Rows;
  }
  if (isOneOf(op, {"aten::index_select", "aten::index_copy_", "aten::index_add_",
                   "aten::index_fill_", "aten::index_reduce_"})) {
    return Indexing::IndexSelect;
  }
  if (isOneOf(op,
              {"aten::gather", "aten::scatter_", "aten::scatter_add_", "aten::scatter_reduce_"})) {
    return Indexing::Gather;
  }
  if (isOneOf(op, {"aten::take", "aten::put_"})) {
    return Indexing::Take;
  }
  return isOneOf(op, {"aten::index", "aten::_index_put_impl_"}) ? Indexing::Advanced
                                                                : Indexing::None;
}

SelectedFootprint selectedFootprint(Indexing indexing, const Stack& arguments) {
  return [view = footprintOf(arguments[0].toTensor()),
          unfilled = IndexSelection(indexing, arguments)](Stream& stream) -> Footprint {
    if (view.bounds().empty() || unfilled.picksNothing()) {
      return ByteRange{};
    }
    auto selection = std::make_shared<IndexSelection>(unfilled);
    stream.launchBrief([selection] { selection->fill(); });
    return view.narrowedTo(std::move(selection));
  };
}

}  // namespace pgsim
