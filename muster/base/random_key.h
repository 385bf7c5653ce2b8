// Where the randomness and the clock of a call come from.
#pragma once

#include <cstdint>

namespace muster {

// Decides every random draw and every timestamp of a call, so that the call gives the same bits on
// any thread, on any worker and on any retry. Plain data.
struct RandomKey {
  uint64_t high = 0;
  uint64_t low = 0;
  // What the call's clock reads at its start, in seconds since 1970.
  double start_time = 0;

  // A key that never repeats, from the operating system's entropy and clock.
  static RandomKey Fresh();

  // The key of invocation number `invocation` in a run with this seed. Its clock is made up too.
  static RandomKey FromSeed(uint64_t seed, uint64_t invocation = 0);

  // The key of a part of the call, such as a client or a step. It is independent of this key and of
  // those of the other parts, and has the same clock.
  RandomKey Derive(uint64_t part) const;

  friend bool operator==(const RandomKey&, const RandomKey&) = default;
};

}  // namespace muster
