// The variants that hold tensors. They are values, so an op changes one
// in place only through a tensor that is unique().
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// Empties `tensors` without recursing through the objects that they refer to.
void ReleaseObjects(std::vector<Tensor>& tensors);

struct TensorList final : Object {
  static constexpr int64_t kMaxLength = 1 << 24;

  ~TensorList() override { ReleaseObjects(items); }

  DType dtype = DType::kInvalid;
  PartialShape element_shape;
  int64_t capacity = -1;      // The most items that may be pushed; -1 for any number.
  std::vector<Tensor> items;  // One that has not been set is not valid(), and reads as zeros.
};

struct OptionalValue final : Object {
  ~OptionalValue() override { ReleaseObjects(components); }

  bool has_value = false;
  std::vector<Tensor> components;
};

Tensor MakeOptional(std::optional<std::vector<Tensor>> components);

// What TensorFlow has as a variant tensor of rank 1 or more, such as a batch of ragged tensors. A
// Tensor refers to one object, so here the first axis is that object.
struct VariantRows final : Object {
  ~VariantRows() override { ReleaseObjects(rows); }

  std::vector<Tensor> rows;
};

// Fails unless each row is a variant, and with RESOURCE_EXHAUSTED beyond TensorList::kMaxLength.
absl::StatusOr<Tensor> MakeVariantRows(int64_t count,
                                       absl::FunctionRef<absl::StatusOr<Tensor>(int64_t)> row);

// Tensor::shape and Tensor::Row, for a tensor that may hold VariantRows.
Shape ShapeOf(const Tensor& tensor);
Tensor RowOf(const Tensor& tensor, int64_t index);

// AddN and ZerosLike on lists and optionals, nested or not, as gradients need them. `add` sums two
// tensors of numbers that have one dtype and shape.
using AddNumbers = absl::FunctionRef<absl::StatusOr<Tensor>(Tensor, const Tensor&)>;
absl::StatusOr<Tensor> AddVariants(Tensor a, const Tensor& b, AddNumbers add);
absl::StatusOr<Tensor> ZerosLikeVariant(const Tensor& variant);

}  // namespace muster::internal
