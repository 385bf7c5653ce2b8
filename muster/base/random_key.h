// Where the randomness and the clock of a call come from.
#pragma once

#include <cstdint>

namespace muster {

struct Digest;

// Decides every random draw of a call, so that the call gives the same bits on any thread, on any
// worker and on any retry. It also says which clock the call reads. Plain data.
struct RandomKey {
  // Ops without a seed of their own draw from these bits.
  uint64_t high = 0;
  uint64_t low = 0;

  // The time that is set aside for the call on a simulated clock, in seconds since 1970. A call
  // whose `start_time` is 0 reads the real clock.
  double start_time = 0;
  double end_time = 0;

  // Calls that may run at once never read the same microsecond, because each reads one in every
  // `clock_step`, and they have different phases.
  uint32_t clock_step = 1;
  uint32_t clock_phase = 0;

  // An op with a seed of its own draws from that seed and these bits. They follow the invocation
  // and the client, but neither the run's seed nor the operating system.
  uint64_t repeatable = 0;

  // The key of invocation number `invocation` in a run without a seed. It comes from the operating
  // system's entropy, never repeats, and reads the real clock.
  static RandomKey Fresh(uint64_t invocation = 0);

  // The key of invocation number `invocation` in a run with this seed. Its clock is simulated.
  static RandomKey FromSeed(uint64_t seed, uint64_t invocation = 0);

  // The key of the same invocation, for the arguments that have this digest. Without it, a run that
  // is resumed would count its invocations from 0 again, and add the same noise to other data.
  RandomKey WithArguments(const Digest& arguments) const;

  // The key of a part of the call, such as a step. Its draws are independent of this key's and of
  // those of the other parts. A simulated clock starts at a random moment of the call's time.
  RandomKey Derive(uint64_t part) const;

  // Derive, for one of the clients that a call runs on. Its clock starts with the call's, and has a
  // phase of its own.
  RandomKey ForClient(uint64_t client) const;

  bool has_simulated_clock() const { return start_time != 0; }

  friend bool operator==(const RandomKey&, const RandomKey&) = default;
};

}  // namespace muster
