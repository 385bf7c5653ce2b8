// Indices, ids and counts. Kernels work on them as int64, whatever their dtype outside.
#pragma once

#include <string_view>

#include "muster/base/status.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// A tensor of any integer dtype, as int64. `what` names it in the error.
absl::StatusOr<Tensor> ReadPositions(const Tensor& x, std::string_view what);

// An int64 tensor of values that are not negative, as an integer dtype that must hold them all.
absl::StatusOr<Tensor> NarrowPositions(Tensor positions, DType dtype);

}  // namespace muster::internal
