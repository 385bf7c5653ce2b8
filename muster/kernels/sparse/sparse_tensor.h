#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "muster/kernels/support/arguments.h"

namespace muster::internal {

// A tensor given as the coordinates and the values of some of its elements.
struct SparseTensor {
  // From three of the context's inputs, `step` apart. Checks their shapes against each other, but
  // not that the indices are in range or in order.
  static absl::StatusOr<SparseTensor> Read(const KernelContext& context, int first, int step = 1);

  static absl::StatusOr<SparseTensor> From(const Tensor& indices, const Tensor& values,
                                           const Tensor& shape);

  int64_t count() const { return values.size(); }
  std::span<const int64_t> index(int64_t entry) const {
    return indices.values<int64_t>().subspan(entry * shape.size(), shape.size());
  }

  // The entries, sorted by their indices.
  std::vector<int64_t> RowMajorOrder() const;

  Tensor indices;  // int64[count,rank]
  Tensor values;   // [count]
  Shape shape;
};

// That the positions, as FlattenIndices gives them, are in order and none is repeated.
absl::Status ExpectIncreasing(const Tensor& positions);

// The reverse of FlattenIndices: a row of coordinates for each position, which lies in the shape.
absl::StatusOr<Tensor> ExpandPositions(std::span<const int64_t> positions, const Shape& shape);

// The rows of a tensor that has them all.
absl::StatusOr<Tensor> TakeRows(const Tensor& tensor, std::span<const int64_t> rows);

// The elements of `a` and then those of `b`, as a vector.
absl::StatusOr<Tensor> Append(const Tensor& a, const Tensor& b);

// Sets the outputs from 0 on.
absl::Status SetResults(KernelContext& context,
                        std::initializer_list<absl::StatusOr<Tensor>> results);

}  // namespace muster::internal
