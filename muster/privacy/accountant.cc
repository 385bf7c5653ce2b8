#include "muster/privacy/accountant.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "muster/base/status.h"
#include "muster/privacy/internal/loss_distribution.h"

namespace muster {
namespace {

constexpr int64_t kMostRounds = 1'000'000'000;
constexpr double kLeastDelta = 1e-30;
// With less noise than this, epsilon is over 10^11, and counts as infinite.
constexpr double kLeastMultiplier = 1e-6;

absl::Status Check(const SampledGaussian& run, double delta) {
  if (!(run.noise_multiplier >= 0) || !std::isfinite(run.noise_multiplier)) {
    return InvalidArgument("the noise multiplier must be finite and 0 or more, not ",
                           run.noise_multiplier);
  }
  if (!(run.rate >= 0 && run.rate <= 1)) {
    return InvalidArgument("the rate of sampling must be from 0 to 1, not ", run.rate);
  }
  if (run.rounds < 0 || run.rounds > kMostRounds) {
    return InvalidArgument("the rounds must be from 0 to ", kMostRounds, ", not ", run.rounds);
  }
  if (!(delta >= kLeastDelta && delta < 1)) {
    return InvalidArgument("delta must be at least ", kLeastDelta, " and below 1, not ", delta);
  }
  return absl::OkStatus();
}

// The exact epsilon of one Gaussian mechanism whose sensitivity is `mu` standard deviations (Balle
// and Wang, 2018), by bisection.
double EpsilonOfGaussian(double mu, double delta) {
  const auto delta_at = [mu](double epsilon) {
    const double near = epsilon / mu - mu / 2;
    const double far = epsilon / mu + mu / 2;
    // This is exp(epsilon) * NormalTail(far). Where those factors would overflow and underflow, it
    // is a lower bound from Mills' ratio, which raises delta by a few parts in a million.
    const double discounted = far < 30 ? std::exp(epsilon) * internal::NormalTail(far)
                                       : internal::NormalDensity(near) * far / (far * far + 1);
    return internal::NormalTail(near) - discounted;
  };
  if (delta_at(0) <= delta) return 0;
  double low = 0;
  double high = mu * (mu / 2 + std::sqrt(-2 * std::log(delta)));
  while (high - low > 1e-10 * high) {
    const double middle = (low + high) / 2;
    if (delta_at(middle) <= delta) {
      high = middle;
    } else {
      low = middle;
    }
  }
  return high;
}

double Epsilon(const SampledGaussian& run, double delta) {
  if (run.rounds == 0 || run.rate == 0) return 0;
  if (run.noise_multiplier < kLeastMultiplier) return std::numeric_limits<double>::infinity();
  // Without sampling, the rounds compose to one Gaussian mechanism. Sampling only adds privacy, so
  // that is a bound for every rate, and the better one where the losses are finer than the grid.
  const double unsampled =
      EpsilonOfGaussian(std::sqrt(static_cast<double>(run.rounds)) / run.noise_multiplier, delta);
  if (run.rate == 1 || unsampled == 0) return unsampled;
  return std::min(unsampled,
                  std::max(internal::ComposedEpsilon(run, internal::Neighbour::kRemove, delta),
                           internal::ComposedEpsilon(run, internal::Neighbour::kAdd, delta)));
}

// The numbers of four significant digits, in order: 0.001000, 0.001001, and so on.
constexpr int kMultipliersInDecade = 9000;
double MultiplierAt(int index) {
  double millionths = 1000 + index % kMultipliersInDecade;
  for (int decade = 0; decade < index / kMultipliersInDecade; ++decade) millionths *= 10;
  return millionths / 1e6;
}

}  // namespace

absl::StatusOr<double> PrivacyEpsilon(const SampledGaussian& run, double delta) {
  MUSTER_RETURN_IF_ERROR(Check(run, delta));
  return Epsilon(run, delta);
}

absl::StatusOr<double> NoiseMultiplierFor(double epsilon, double delta, double rate,
                                          int64_t rounds) {
  MUSTER_RETURN_IF_ERROR(Check({.rate = rate, .rounds = rounds}, delta));
  if (!(epsilon > 0) || !std::isfinite(epsilon)) {
    return InvalidArgument("epsilon must be finite and above 0, not ", epsilon);
  }
  const auto is_enough = [&](int index) {
    return Epsilon({MultiplierAt(index), rate, rounds}, delta) <= epsilon;
  };
  int too_little = -1;
  int enough = 9 * kMultipliersInDecade;
  if (!is_enough(enough)) {
    return InvalidArgument("no noise multiplier up to a million keeps epsilon within ", epsilon);
  }
  while (enough - too_little > 1) {
    const int middle = (too_little + enough) / 2;
    if (is_enough(middle)) {
      enough = middle;
    } else {
      too_little = middle;
    }
  }
  return MultiplierAt(enough);
}

}  // namespace muster
