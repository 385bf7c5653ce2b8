#include "muster/kernels/internal/broadcast.h"

#include <algorithm>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

int64_t SizeFromEnd(const Shape& shape, int from_end) {
  return from_end < shape.rank() ? shape[shape.rank() - 1 - from_end] : 1;
}

}  // namespace

absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b) {
  Shape out = a.rank() >= b.rank() ? a : b;
  for (int from_end = 0; from_end < out.rank(); ++from_end) {
    const int64_t x = SizeFromEnd(a, from_end);
    const int64_t y = SizeFromEnd(b, from_end);
    if (x != y && x != 1 && y != 1) {
      return InvalidArgument("incompatible shapes: ", a, " and ", b);
    }
    out[out.rank() - 1 - from_end] = x == 1 ? y : x;
  }
  return out;
}

BroadcastLoop::BroadcastLoop(const Shape& full, std::initializer_list<const Shape*> operands) {
  Offsets extents = {1, 1, 1};
  for (int from_end = 0; from_end < full.rank(); ++from_end) {
    Axis axis{SizeFromEnd(full, from_end), {}};
    size_ *= axis.size;
    if (axis.size == 1) continue;
    bool continues_inner = !axes_.empty();
    for (size_t i = 0; i < operands.size(); ++i) {
      const int64_t size = SizeFromEnd(*operands.begin()[i], from_end);
      axis.strides[i] = size == 1 ? 0 : extents[i];
      extents[i] *= size;
      continues_inner =
          continues_inner && axis.strides[i] == axes_.back().strides[i] * axes_.back().size;
    }
    if (continues_inner) {
      axes_.back().size *= axis.size;
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.push_back({1, {1, 1, 1}});
  std::ranges::reverse(axes_);
}

void BroadcastLoop::ForEachRow(absl::FunctionRef<void(int64_t, const Offsets&)> row) const {
  absl::InlinedVector<int64_t, 4> index(axes_.size() - 1);
  Offsets offsets{};
  for (int64_t first = 0; first < size_; first += row_length()) {
    row(first, offsets);
    for (size_t a = index.size(); a-- > 0;) {
      const Axis& axis = axes_[a];
      const bool wraps = ++index[a] == axis.size;
      for (int i = 0; i < kMaxOperands; ++i) {
        offsets[i] += wraps ? axis.strides[i] * (1 - axis.size) : axis.strides[i];
      }
      if (!wraps) break;
      index[a] = 0;
    }
  }
}

}  // namespace muster::internal
