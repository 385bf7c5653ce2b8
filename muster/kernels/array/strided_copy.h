// The one loop behind slicing, transposing, tiling, reversing and joining.
#pragma once

#include <cstdint>

#include "muster/kernels/support/arguments.h"

namespace muster::internal {

// Where the elements of a box lie in a tensor: the one at index i is at offset + dot(i, strides).
// A stride may be negative, or zero to repeat an element.
struct Layout {
  int64_t offset = 0;
  Integers strides;
};

// Row-major. The shape must have an element count.
Layout DenseLayout(const Shape& shape);

// That of a dense tensor of `shape` which is broadcast to `box`. Fails if it cannot be.
absl::StatusOr<Layout> StretchedLayout(const Shape& shape, const Shape& box);

// Copies a box between two tensors of one dtype. It must lie within both, and `target` is unique().
void CopyBox(const Shape& box, const Tensor& source, const Layout& from, Tensor& target,
             const Layout& to);

// The box's elements in order, under a shape of as many. Shares them where it can.
absl::StatusOr<Tensor> ReadBox(const Shape& box, const Tensor& source, const Layout& from,
                               Shape shape);

// Copies `count` positions along an axis, between tensors whose other axes agree.
void CopyAlongAxis(int axis, const Tensor& source, int64_t from, int64_t count, Tensor& target,
                   int64_t to);

// Axis i of the result is axis `order[i]` of the input. `order` must be a permutation.
absl::StatusOr<Tensor> Transpose(const Tensor& input, std::span<const int64_t> order);

// A tensor of copies of the first element of `value`.
absl::StatusOr<Tensor> Filled(Shape shape, const Tensor& value);

}  // namespace muster::internal
