// Batches as rows: the leading dimension of every tensor in a type or a value.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/values/value.h"

namespace muster::serving::internal {

// The type without that dimension, with one of unknown size added, and with its size made unknown.
Type RowType(const Type& batch);
Type StackedType(const Type& row);
Type WithAnyRows(const Type& batch);

// The type with this leading size, and with `other` for every other size that is unknown.
Type WithKnownSizes(const Type& batch, int64_t rows, int64_t other);

// How much of a batch one value is.
struct Share {
  int64_t rows = 1;
  // A slice has the leading dimension, and a single row lacks it.
  bool is_slice = false;
};

int64_t CountRows(std::span<const Share> shares);

// Joins values, each with its share, whose rows agree in structure, dtypes and shapes. There must
// be at least one.
absl::StatusOr<Value> JoinRows(std::span<const Value* const> parts, std::span<const Share> shares);

// Joins the results for parts of one slice, which CheckRows has passed. Fails with INVALID_ARGUMENT
// unless their rows have one type.
absl::StatusOr<Value> JoinResults(std::span<const Value> parts);

// The first tensor in a value, depth first; or null.
const Tensor* FirstTensor(const Value& value);

// Fails with INVALID_ARGUMENT unless every tensor of a function's result has this leading size.
absl::Status CheckRows(const Value& result, int64_t rows);

// These share the elements of a value that CheckRows has passed.
Value RowOf(const Value& batch, int64_t index);
Value RowsOf(const Value& batch, int64_t first, int64_t count);

// A value of the same structure and shapes, whose every element differs: zeros become ones, empty
// strings become "1", and everything else becomes zero or empty.
absl::StatusOr<Value> Unlike(const Value& row);

// Adds the sizes of the value's tensors, from `first_axis` on.
void AppendShapes(const Value& value, int first_axis, std::vector<int64_t>& shapes);

}  // namespace muster::serving::internal
