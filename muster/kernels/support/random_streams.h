// What a device needs to draw the numbers that the CPU's random ops draw.
#pragma once

#include <array>
#include <cstdint>

#include "muster/engine/support/run_context.h"

namespace muster::internal {

// How many blocks of its stream TensorFlow sets aside for each sample of most ops, which is enough
// for a sample that takes many tries.
inline constexpr uint64_t kBlocksPerSample = 256;

// A stateless op's stream starts from the block that this Philox key makes of its two seeds.
inline constexpr uint64_t kSeedScramblingKey = 0x02461E293EC8F720;

// The Philox key, and the low and high halves of the counter, for the next run of the stateful op
// run.node, which has these attributes and gives so many samples. It counts as that run.
std::array<uint64_t, 3> TakeStream(RunContext& run, int64_t seed, int64_t seed2, int64_t samples);

}  // namespace muster::internal
