#pragma once

#include <cstddef>

#include "muster/kernels/math/elementwise.h"

namespace muster::internal {

// Runs the loop over operands of its dtype that broadcast to `shape`, which is not empty.
absl::Status RunBroadcast(const BinaryOp::Loop& loop, const Tensor& x, const Tensor& y,
                          const Shape& shape, std::byte* out);

}  // namespace muster::internal
