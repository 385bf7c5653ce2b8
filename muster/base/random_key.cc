#include "muster/base/random_key.h"

#include <array>
#include <atomic>
#include <random>

#include "absl/time/clock.h"
#include "muster/base/digest.h"

namespace muster {

RandomKey RandomKey::Fresh() {
  static const RandomKey process_key = [] {
    std::random_device entropy;
    std::uniform_int_distribution<uint64_t> bits;
    return RandomKey{bits(entropy), bits(entropy)};
  }();
  static std::atomic<uint64_t> count = 0;
  // The clock is mixed in so that a forked process does not repeat its parent's keys.
  const int64_t now = absl::GetCurrentTimeNanos();
  RandomKey key = process_key.Derive(count++).Derive(now);
  key.start_time = static_cast<double>(now) * 1e-9;
  return key;
}

RandomKey RandomKey::FromSeed(uint64_t seed, uint64_t invocation) {
  // A moment in the decade after 2020, and then a minute an invocation, so the clock moves forward.
  constexpr uint64_t kYear2020 = 1'577'836'800;
  constexpr uint64_t kDecade = 315'360'000;
  const RandomKey run = RandomKey{}.Derive(seed);
  RandomKey key = run.Derive(invocation);
  key.start_time =
      static_cast<double>(kYear2020 + run.low % kDecade) + 60 * static_cast<double>(invocation);
  return key;
}

RandomKey RandomKey::Derive(uint64_t part) const {
  const std::array<uint64_t, 3> input = {high, low, part};
  const Digest digest =
      Digest::Of({reinterpret_cast<const char*>(input.data()), sizeof(input)}, HashFunction::kXxh3);
  return {digest.high, digest.low, start_time};
}

}  // namespace muster
