// How much privacy a run spends, and how much noise a budget needs.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"

namespace muster {

// Rounds that each draw every client independently with probability `rate`, add up vectors whose
// norm is at most 1, and add Gaussian noise with the standard deviation `noise_multiplier`.
struct SampledGaussian {
  double noise_multiplier = 1;
  double rate = 1;
  int64_t rounds = 1;
};

// An epsilon for which the rounds together are (epsilon, delta)-differentially private, whether a
// client is added or removed. It comes from the distribution of the privacy loss, and each
// approximation raises it. It is infinite without noise.
//
// Fails with INVALID_ARGUMENT unless the multiplier is finite and not negative, the rate is from 0
// to 1, the rounds are from 0 to 10^9, and delta is at least 10^-30 and below 1.
absl::StatusOr<double> PrivacyEpsilon(const SampledGaussian& run, double delta);

// The least multiplier of four significant digits, from 0.001 up, whose PrivacyEpsilon is at most
// `epsilon`. Fails as PrivacyEpsilon does, and if a multiplier of a million is not enough.
absl::StatusOr<double> NoiseMultiplierFor(double epsilon, double delta, double rate,
                                          int64_t rounds);

}  // namespace muster
