#include "muster/types/shape.h"

#include "muster/base/text.h"

namespace muster {

Shape Shape::WithLeading(int64_t leading) const {
  Shape out = {leading};
  out.insert(out.end(), begin(), end());
  return out;
}

std::optional<int64_t> Shape::ElementCount() const {
  int64_t count = 1;
  bool has_zero = false;
  for (const int64_t size : *this) {
    has_zero |= size == 0;
    if (size < 0 || (size > 0 && __builtin_mul_overflow(count, size, &count))) return std::nullopt;
  }
  return has_zero ? 0 : count;
}

std::string Shape::ToString() const { return Concat("[", Join(*this, ","), "]"); }

PartialShape PartialShape::UnknownRank() {
  PartialShape shape;
  shape.has_rank_ = false;
  return shape;
}

bool PartialShape::fully_known() const {
  return has_rank_ && std::ranges::find(sizes_, kUnknown) == sizes_.end();
}

bool PartialShape::Accepts(const Shape& shape) const {
  return !has_rank_ || std::ranges::equal(sizes_, shape, [](int64_t wanted, int64_t given) {
    return wanted == kUnknown || wanted == given;
  });
}

bool PartialShape::Accepts(const PartialShape& other) const {
  return !has_rank_ || (other.has_rank_ && Accepts(other.sizes_));
}

std::optional<PartialShape> PartialShape::Merge(const PartialShape& other) const {
  if (!has_rank_) return other;
  if (!other.has_rank_) return *this;
  if (sizes_.rank() != other.sizes_.rank()) return std::nullopt;
  Shape merged = sizes_;
  for (int axis = 0; axis < merged.rank(); ++axis) {
    const int64_t size = other.sizes_[axis];
    if (merged[axis] != kUnknown && size != kUnknown && merged[axis] != size) return std::nullopt;
    merged[axis] = std::max(merged[axis], size);
  }
  return PartialShape(merged);
}

PartialShape PartialShape::Generalize(const PartialShape& other) const {
  if (!has_rank_ || !other.has_rank_ || sizes_.rank() != other.sizes_.rank()) return UnknownRank();
  Shape common = sizes_;
  for (int axis = 0; axis < common.rank(); ++axis) {
    if (common[axis] != other.sizes_[axis]) common[axis] = kUnknown;
  }
  return common;
}

std::string PartialShape::ToString() const {
  if (!has_rank_) return "[...]";
  std::string out = "[";
  for (const int64_t size : sizes_) {
    if (out.size() > 1) out += ',';
    out += size == kUnknown ? "?" : std::to_string(size);
  }
  return out + "]";
}

}  // namespace muster
