// Arithmetic on sizes and indices that come from a graph.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "muster/kernels/support/arguments.h"

namespace muster::internal {

// INVALID_ARGUMENT if the result overflows.
absl::StatusOr<int64_t> AddSizes(int64_t a, int64_t b);
absl::StatusOr<int64_t> MultiplySizes(int64_t a, int64_t b);

// The product of the axes from `first` up to `last`, in a shape that has an element count.
inline int64_t CountOf(const Shape& shape, int first, int last) {
  int64_t count = 1;
  for (int axis = first; axis < last; ++axis) count *= shape[axis];
  return count;
}
inline int64_t CountFrom(const Shape& shape, int first) {
  return CountOf(shape, first, shape.rank());
}

// The axes of each part, one part after another.
Shape JoinShapes(std::initializer_list<Shape> parts);

// `wanted`, with its -1, if it has one, replaced so that it has as many elements as `original`.
absl::StatusOr<Shape> InferShape(const Shape& original, const Shape& wanted);

// A tensor of any integer dtype, as int64. It is shared if it is that already.
absl::StatusOr<Tensor> ToInt64(const Tensor& integers, std::string_view what);

// That each is from 0 up to, and not including, `limit`.
absl::Status ExpectIndicesBelow(std::span<const int64_t> indices, int64_t limit);

// The elements of a vector of integers, which must have one for each of `rank` axes.
absl::StatusOr<Integers> ReadPerAxis(const Tensor& tensor, int rank, std::string_view what);

// As in "[1,-2]".
std::string ListToString(std::span<const int64_t> values);

}  // namespace muster::internal
