// The random choices that a trainer makes itself.
#pragma once

#include <cstdint>

#include "muster/base/support/mix.h"

namespace muster::internal {

enum class Stream : uint8_t { kShuffles, kDropouts, kAttackers, kArrivals };

// 64 random bits that follow from the arguments alone, so that a resumed run draws them again.
constexpr uint64_t Draw(uint64_t seed, Stream stream, int64_t round, uint64_t index = 0) {
  return Mix(Mix(Mix(Mix(0, seed), static_cast<uint64_t>(stream)), round), index);
}

// A number in [0, 1).
constexpr double AsShare(uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

}  // namespace muster::internal
