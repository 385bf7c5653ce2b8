// Updating elements by index, in the order of the indices. Each function makes its target unique
// first, and leaves it as it was on failure.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "muster/kernels/array/gather.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// How an update meets the element that is there. Integers wrap. Adding bools is `or`, and adding
// strings joins them.
enum class ScatterMode : uint8_t { kUpdate, kAdd, kSub, kMul, kDiv, kMin, kMax };

// Sees both tensors as rows of equal length, and combines row i of `updates`, which has one for
// each of `rows`, into row `rows[i]` of `target`. Those must lie within it.
absl::Status ScatterRows(ScatterMode mode, Tensor& target, std::span<const int64_t> rows,
                         const Tensor& updates);

// As ResourceScatterAdd and its kin: `indices` pick along the first axis, and `updates` is a scalar
// or has a row for each.
absl::Status Scatter(ScatterMode mode, Tensor& target, const Tensor& indices,
                     const Tensor& updates);

// As ResourceScatterNdAdd and its kin.
absl::Status ScatterNd(ScatterMode mode, Tensor& target, const Tensor& indices,
                       const Tensor& updates, BadIndices policy = BadIndices::kFail);

}  // namespace muster::internal
