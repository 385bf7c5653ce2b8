// The bounds of the rows of ragged tensors.
#pragma once

#include <cstdint>
#include <vector>

#include "muster/engine/kernel.h"

namespace muster::internal {

// As int64. They must rise from 0 to `num_items`.
absl::StatusOr<Tensor> ReadSplits(const Tensor& input, int64_t num_items);

// The first `count` inputs are nested row splits, outermost first, and the next is the values.
absl::StatusOr<std::vector<Tensor>> ReadNestedSplits(const KernelContext& context, int count);

// The splits of rows of these lengths. A negative length counts as 0.
absl::StatusOr<Tensor> RowSplits(std::span<const int64_t> counts, DType dtype);

}  // namespace muster::internal
