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

// Stacks values that agree in structure, dtypes and shapes. There must be at least one.
absl::StatusOr<Value> StackRows(std::span<const Value* const> rows);

// Fails with INVALID_ARGUMENT unless every tensor of a function's result has this leading size.
absl::Status CheckRows(const Value& result, int64_t rows);

// These share the elements of a value that CheckRows has passed.
Value RowOf(const Value& batch, int64_t index);
Value RowsOf(const Value& batch, int64_t first, int64_t count);

// A value of the same structure and shapes, whose every element differs: zeros become ones, empty
// strings become "1", and everything else becomes zero or empty.
absl::StatusOr<Value> Unlike(const Value& row);

// Adds the shapes of the value's tensors, so that values which can be stacked give the same list.
void AppendShapes(const Value& row, std::vector<int64_t>& shapes);

}  // namespace muster::serving::internal
