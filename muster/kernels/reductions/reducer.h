// Combining many elements into one: what reductions, scans and segment ops share.
#pragma once

#include <cstdint>

#include "muster/kernels/math/elementwise.h"

namespace muster::internal {

enum class Reduction : uint8_t { kSum, kProd, kMin, kMax, kAll, kAny };

// The loops of one reduction for one dtype. Both combine elements in an order that depends only on
// their count, and not on the processor.
struct Reducer {
  // The loops for `dtype` or, failing that, for the first Wider() one that has them.
  static absl::StatusOr<const Reducer*> Find(Reduction reduction, DType dtype);

  // The same for a running total, which in TensorFlow is rounded to 16 bits at each step if the
  // elements are. Only `combine` may be used.
  static absl::StatusOr<const Reducer*> FindRunning(Reduction reduction, DType dtype);

  // `total[i] = total[i] op x[i]`
  void Accumulate(const std::byte* x, std::byte* total, int64_t count) const {
    combine(total, 1, x, 1, total, count);
  }

  DType dtype = DType::kInvalid;
  BinaryRow combine = nullptr;
  // Reduces each of `rows` rows of `length` elements, at least one, to one element.
  void (*reduce_rows)(const void* x, int64_t rows, int64_t length, void* out) = nullptr;
};

// A tensor of the result of reducing nothing. For a minimum or maximum of floats, that is infinite
// unless `finite`.
absl::StatusOr<Tensor> Identities(Reduction reduction, DType dtype, Shape shape,
                                  bool finite = false);

// A tensor seen as [outer, length, inner], around one of its axes or a run of them.
struct AxisSplit {
  static AxisSplit Around(const Shape& shape, int axis);
  int64_t outer;
  int64_t length;
  int64_t inner;
};

// Reduces the middle axis of `x`, which has the reducer's dtype and is not empty, to give a tensor
// of `shape`. Long axes are halved again and again, so that rounding errors stay small.
absl::StatusOr<Tensor> ReduceMiddle(const Reducer& reducer, const Tensor& x, AxisSplit split,
                                    Shape shape);

}  // namespace muster::internal
