#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// Whether it can be told, without reading the dataset, that it has more than `count` elements.
absl::StatusOr<bool> IsKnownToExceed(const Tensor& dataset, int64_t count);

}  // namespace muster::internal
