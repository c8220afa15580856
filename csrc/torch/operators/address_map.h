#pragma once

#include <c10/util/SmallVector.h>
#include <c10/util/flat_hash_map.h>

namespace pgsim {

// Values by address. Most operators have few tensors, and for those it allocates nothing.
template <class Value>
class AddressMap {
 public:
  const Value* find(const void* key) const {
    const size_t place = placeOf(key);
    return place == values_.size() ? nullptr : &values_[place];
  }

  // Valid until the next one is added.
  Value& operator[](const void* key) {
    const size_t place = placeOf(key);
    if (place == values_.size()) {
      values_.emplace_back();
      if (place < kSearched) {
        keys_[place] = key;
      } else {
        (later_ ? *later_ : later_.emplace())[key] = place;
      }
    }
    return values_[place];
  }

  auto begin() const { return values_.begin(); }
  auto end() const { return values_.end(); }
  auto begin() { return values_.begin(); }
  auto end() { return values_.end(); }

 private:
  static constexpr size_t kSearched = 48;

  size_t placeOf(const void* key) const {
    for (size_t place = 0; place < std::min(values_.size(), kSearched); ++place) {
      if (keys_[place] == key) {
        return place;
      }
    }
    if (later_) {
      if (const auto found = later_->find(key); found != later_->end()) {
        return found->second;
      }
    }
    return values_.size();
  }

  std::array<const void*, kSearched> keys_{};
  std::optional<ska::flat_hash_map<const void*, size_t>> later_;
  c10::SmallVector<Value, 8> values_;
};

}  // namespace pgsim
