#include "muster/base/random_key.h"

#include <array>
#include <atomic>
#include <random>

#include "absl/time/clock.h"
#include "muster/base/digest.h"
#include "muster/base/support/mix.h"
#include "muster/base/support/system/clocks.h"

namespace muster {
namespace {

using internal::Mix;

// On the simulated clock, invocations start three hours apart. The arguments put the start off by
// up to an hour, which leaves two for the invocation.
constexpr uint64_t kHour = 3600;
constexpr uint64_t kInvocationSeconds = 3 * kHour;

// From 0 up to 1.
double Fraction(uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

// The key with other draws, and the same clock.
RandomKey WithOtherDraws(RandomKey key, uint64_t part) {
  const std::array<uint64_t, 3> input = {key.high, key.low, part};
  const Digest digest =
      Digest::Of({reinterpret_cast<const char*>(input.data()), sizeof(input)}, HashFunction::kXxh3);
  key.high = digest.high;
  key.low = digest.low;
  key.repeatable = Mix(key.repeatable, part);
  return key;
}

}  // namespace

RandomKey RandomKey::Fresh(uint64_t invocation) {
  static const RandomKey process_key = [] {
    std::random_device entropy;
    std::uniform_int_distribution<uint64_t> bits;
    return RandomKey{bits(entropy), bits(entropy)};
  }();
  static std::atomic<uint64_t> count = 0;
  // The clock is mixed in so that a forked process does not repeat its parent's keys.
  RandomKey key = process_key.Derive(count++).Derive(absl::GetCurrentTimeNanos());
  key.repeatable = Mix(0, invocation);
  return key;
}

RandomKey RandomKey::FromSeed(uint64_t seed, uint64_t invocation) {
  // A run starts in the decade after 2020. From 2106 on, a double could not tell its microseconds
  // apart, so the clock starts again before then.
  constexpr uint64_t kYear2020 = 1'577'836'800;
  constexpr uint64_t kDecade = 315'360'000;
  constexpr uint64_t kInvocationsUntil2106 = 200'000;
  const RandomKey run = RandomKey{}.Derive(seed);
  RandomKey key = run.Derive(invocation);
  key.start_time = static_cast<double>(kYear2020 + run.low % kDecade +
                                       invocation % kInvocationsUntil2106 * kInvocationSeconds);
  key.end_time = key.start_time + (kInvocationSeconds - kHour);
  key.clock_step = internal::kSimulatedStepMicros;
  key.repeatable = Mix(0, invocation);
  return key;
}

RandomKey RandomKey::WithArguments(const Digest& arguments) const {
  RandomKey key = WithOtherDraws(WithOtherDraws(*this, arguments.high), arguments.low);
  if (has_simulated_clock()) {
    const double delay = kHour * Fraction(key.low);
    key.start_time += delay;
    key.end_time += delay;
  }
  return key;
}

RandomKey RandomKey::Derive(uint64_t part) const {
  RandomKey key = WithOtherDraws(*this, part);
  if (has_simulated_clock()) key.start_time += (end_time - start_time) / 2 * Fraction(key.low);
  return key;
}

RandomKey RandomKey::ForClient(uint64_t client) const {
  RandomKey key = WithOtherDraws(*this, client);
  // The server has the phase 0. On the real clock it is workers that have phases, and not clients.
  if (has_simulated_clock()) key.clock_phase = static_cast<uint32_t>(client + 1);
  return key;
}

}  // namespace muster
