// Moving elements of any value dtype. Positions count elements, and must lie within the tensors,
// which have one dtype. The target is unique().
#pragma once

#include <cstdint>

#include "muster/values/tensor.h"

namespace muster::internal {

void CopyElements(const Tensor& source, int64_t from, int64_t count, Tensor& target, int64_t to);

// Writes `count` copies of the source's element `from`.
void RepeatElement(const Tensor& source, int64_t from, int64_t count, Tensor& target, int64_t to);

}  // namespace muster::internal
