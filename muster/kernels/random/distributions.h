// Turns a Philox stream into samples, spending its words exactly as TensorFlow does.
#pragma once

#include <array>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "muster/engine/kernel.h"
#include "muster/kernels/random/philox.h"

namespace muster::internal {

// From 0 up to, and not including, 1.
double UnitDouble(uint32_t high, uint32_t low);

// Two independent standard normals from one block.
std::array<double, 2> NormalDoubles(const uint32_t* words);

// Splits `count` samples into ranges that depend on the count alone, and may run them at once. Each
// starts at a multiple of four. Stops early, with an error, if the call is cancelled.
absl::Status ForEachTile(KernelContext& context, int64_t count,
                         absl::FunctionRef<void(int64_t first, int64_t last)> tile);

// Each of these sets all elements of a new tensor, and fails if its dtype does not suit.

// Floats from 0 up to 1.
absl::Status FillUniform(KernelContext& context, const Philox& stream, Tensor& out);
absl::Status FillNormal(KernelContext& context, const Philox& stream, Tensor& out);
// Normals that are less than 2 from zero.
absl::Status FillTruncatedNormal(KernelContext& context, const Philox& stream, Tensor& out);
// Integers of 32 or 64 bits, over their whole range.
absl::Status FillBits(KernelContext& context, const Philox& stream, Tensor& out);

}  // namespace muster::internal
