// Ragged and sparse tensors packed into variants, which is how they pass between dataset stages.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "muster/kernels/sparse/sparse_tensor.h"

namespace muster::internal {

using Splits = std::vector<int64_t>;

struct Ragged {
  // From its row splits, outermost first, and then its values.
  static absl::StatusOr<Ragged> Read(std::span<const Tensor> parts);

  int64_t rows() const { return splits.empty() ? values.dim(0) : std::ssize(splits[0]) - 1; }

  std::vector<Splits> splits;  // Outermost first. Each goes from 0 up to the rows of the next.
  Tensor values;               // Of rank 1 or more, unless there are no splits.
  DType splits_dtype = DType::kInt64;
};

template <typename T>
struct Packed final : Object {
  explicit Packed(T value) : value(std::move(value)) {}
  T value;
};

template <typename T>
Tensor Pack(T value) {
  return Tensor::Variant(std::make_shared<Packed<T>>(std::move(value)));
}

// There is at least one part. The shape is the largest along each axis.
absl::StatusOr<SparseTensor> StackSparse(std::span<const SparseTensor> parts);

// The variants of a tensor of strings, each a VariantTensorDataProto.
absl::StatusOr<Tensor> DecodeVariants(const Tensor& messages);

// A TensorProto of ragged tensors, sparse tensors or optionals, which ParseTensor reads back.
absl::StatusOr<std::string> SerializeVariants(const Tensor& variants);

}  // namespace muster::internal
