// The tensors in a nest of tuples, and words for them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "muster/values/value.h"

namespace muster::internal {

// The parts that are not tuples, in order. They borrow from `nest`.
std::vector<const Value*> LeavesOf(const Value& nest);

// Those that are tensors.
std::vector<Tensor> TensorsIn(const Value& nest);

int64_t CountElements(std::span<const Tensor> tensors);

// Of the numbers, or of the characters of strings.
int64_t CountBytes(std::span<const Tensor> tensors);

// As in "float32[4,3], int64, and 2 more".
std::string ListTypes(std::span<const Tensor> tensors, size_t most);

}  // namespace muster::internal
