// What the ops on tensor lists share. Each error is INVALID_ARGUMENT, unless it says otherwise.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "muster/engine/op_table.h"
#include "muster/kernels/support/variants.h"

namespace muster::internal {

// The list in the tensor. If a dtype is given, its items must have it.
absl::StatusOr<TensorList*> ReadList(const Tensor& tensor, DType dtype = DType::kInvalid);

// The same, for changing. The list is first copied unless the tensor is its only owner.
absl::StatusOr<TensorList*> OwnList(Tensor& tensor, DType dtype = DType::kInvalid);

// A vector in which -1 is an unknown size, or the scalar -1 for an unknown rank.
absl::StatusOr<PartialShape> ReadElementShape(const Tensor& tensor);

absl::StatusOr<std::shared_ptr<TensorList>> NewList(DType dtype, const Tensor& element_shape);

// Fails with RESOURCE_EXHAUSTED beyond TensorList::kMaxLength.
absl::Status ResizeList(TensorList& list, int64_t length);

absl::Status ExpectIndex(const TensorList& list, int64_t index);

// What the list, and an op's `element_shape` input, together say of the shape of its items.
absl::StatusOr<PartialShape> DeclaredShape(const TensorList& list, const Tensor& element_shape);

// The one shape that `declared` and those of the items that are set agree on.
absl::StatusOr<Shape> CommonShape(PartialShape declared, std::span<const Tensor> items);

// The items along a new first axis. One that is not set reads as zeros.
absl::StatusOr<Tensor> StackItems(DType dtype, PartialShape declared,
                                  std::span<const Tensor> items);

// Sets output 0 to the items' rows, and output 1 to their numbers. `given` has the numbers of rows
// of items that are not set, and overrules the shapes.
absl::Status ConcatenateItems(DType dtype, const PartialShape& declared,
                              std::span<const Tensor> items, std::span<const int64_t> given,
                              KernelContext& context);

// Makes the list's items the runs of rows, of these lengths, of a tensor that has rows.
absl::Status SplitIntoItems(const Tensor& tensor, const Tensor& counts, TensorList& list);

// Adds an op that has the attribute `element_dtype`.
using ListKernel = absl::Status (*)(KernelContext&, DType);
void AddListOp(OpTable& ops, std::string name, std::string_view signature, ListKernel kernel,
               const OpTraits& traits = {});

}  // namespace muster::internal
