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

}  // namespace muster::internal
