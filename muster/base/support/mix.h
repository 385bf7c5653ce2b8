#pragma once

#include <cstdint>

namespace muster::internal {

// A hash of two numbers that takes a few instructions, and is the same in every process. It is the
// output function of SplitMix64 (Steele, Lea and Flood, 2014).
constexpr uint64_t Mix(uint64_t state, uint64_t part) {
  uint64_t bits = state + (part + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

}  // namespace muster::internal
