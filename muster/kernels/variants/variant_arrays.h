#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// The scalars of a tensor that may hold VariantRows, in order. Fails if its rows differ in shape.
absl::StatusOr<std::vector<Tensor>> FlattenVariants(const Tensor& variants);

}  // namespace muster::internal
