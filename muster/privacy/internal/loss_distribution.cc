// The privacy loss of an output is the log of the ratio of its densities on two neighbouring
// populations. Losses add up over rounds, so their distribution composes by convolution (Koskela et
// al., 2020), and delta(epsilon) is the mean of max(0, 1 - exp(epsilon - loss)).
#include "muster/privacy/internal/loss_distribution.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <limits>
#include <numbers>
#include <vector>

#include <unsupported/Eigen/FFT>

namespace muster::internal {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The spacing of the dp-accounting package's grid, so that the two give the same figures.
constexpr double kFinestSpacing = 1e-4;
// The grid is made coarser until one round, and the sum of all rounds, fit in so many points.
constexpr double kMostPointsInRound = 1 << 17;
constexpr double kMostPointsInSum = 1 << 21;
// The part of the tilted sum that may lie beyond each end of the points that are computed.
constexpr double kMassOutside = 1e-12;

// The probability that a standard normal number is between `low` and `high`, without cancellation
// in either tail.
double NormalMass(double low, double high) {
  return low > 0 ? NormalTail(low) - NormalTail(high) : NormalTail(-high) - NormalTail(-low);
}

// One round's output along the client's vector, in standard deviations. It is N(0, 1) without the
// client. With the client, it is N(shift, 1) with probability `rate`, and otherwise N(0, 1).
struct Round {
  double shift;
  double rate;

  // The log of the density with the client over that without. It rises with the output.
  double LogRatio(double output) const {
    const double if_drawn = shift * (output - shift / 2);
    if (if_drawn < 1) return std::log1p(rate * std::expm1(if_drawn));
    return if_drawn + std::log(rate + (1 - rate) * std::exp(-if_drawn));
  }

  // The inverse of LogRatio.
  double OutputAt(double log_ratio) const {
    const double if_drawn =
        log_ratio < 1 ? std::log1p(std::max(std::expm1(log_ratio) / rate, -1.0))
                      : log_ratio + std::log1p((rate - 1) * std::exp(-log_ratio)) - std::log(rate);
    return if_drawn / shift + shift / 2;
  }

  // Rounding to a grid adds a variance of about spacing^2 / 6 to a round's loss, whose own variance
  // is about twice its mean. This spacing keeps what is added below a thousandth.
  double SuitableSpacing() const {
    constexpr double kStep = 0.125;
    double mean = 0;
    for (int i = -64; i <= 64; ++i) {
      const double z = i * kStep;
      mean += kStep * NormalDensity(z) * ((1 - rate) * LogRatio(z) + rate * LogRatio(z + shift));
    }
    return std::max(kFinestSpacing, std::sqrt(2 * std::max(mean, 0.0)) / 16);
  }
};

// masses[i] is the probability of the loss (first + i) * spacing.
struct Losses {
  double spacing = 0;
  int64_t first = 0;
  std::vector<double> masses;
  double infinite = 0;  // The probability of a loss beyond the grid.

  double At(int64_t i) const { return static_cast<double>(first + i) * spacing; }

  // The log of the mean of exp(order * loss). Horner's rule starts from the end that weighs least,
  // so nothing overflows.
  double Cumulant(double order) const {
    const double ratio = std::exp(-std::abs(order) * spacing);
    const int64_t last = std::ssize(masses) - 1;
    // The floor keeps the sum out of the subnormal numbers, and can only raise the result.
    constexpr double kFloor = 1e-200;
    double sum = 0;
    for (int64_t i = 0; i <= last; ++i) {
      sum = sum * ratio + (masses[order > 0 ? i : last - i] + kFloor);
    }
    return std::log(sum) + order * At(order > 0 ? last : 0);
  }
};

// Puts one round's losses on a grid. The mass between two points is shared between them so that it
// keeps its probability on both populations, which never lowers delta ("Connect the Dots",
// Doroshenko et al., 2022). Outputs further out than `reach` are rounded up, at worst to infinity.
Losses Discretize(const Round& round, Neighbour neighbour, double reach, double spacing) {
  const bool removes = neighbour == Neighbour::kRemove;
  const double least = removes ? round.LogRatio(-reach) : -round.LogRatio(reach);
  const double most = removes ? round.LogRatio(round.shift + reach) : -round.LogRatio(-reach);
  Losses losses{.spacing = std::max(spacing, (most - least) / kMostPointsInRound)};
  losses.first = static_cast<int64_t>(std::floor(least / losses.spacing));
  const int64_t last = static_cast<int64_t>(std::floor(most / losses.spacing)) + 1 - losses.first;
  losses.masses.resize(last + 1);

  struct Masses {
    double own;
    double neighbours;
  };
  const auto output_at = [&](int64_t i) {
    return round.OutputAt(removes ? losses.At(i) : -losses.At(i));
  };
  const auto between = [&](double a, double b) {
    const auto [low, high] = std::minmax(a, b);
    const double without = NormalMass(low, high);
    const double with =
        (1 - round.rate) * without + round.rate * NormalMass(low - round.shift, high - round.shift);
    return removes ? Masses{with, without} : Masses{without, with};
  };
  const double worst_output = removes ? kInfinity : -kInfinity;
  const double gap = -std::expm1(-losses.spacing);
  double output = output_at(0);
  losses.masses[0] = between(-worst_output, output).own;
  for (int64_t i = 0; i < last; ++i) {
    const double next = output_at(i + 1);
    const Masses mass = between(output, next);
    if (mass.own > 0) {
      const double scaled = std::exp(std::log(std::max(mass.neighbours, 0.0)) + losses.At(i));
      const double upper = std::clamp((mass.own - scaled) / gap, 0.0, mass.own);
      losses.masses[i] += mass.own - upper;
      losses.masses[i + 1] += upper;
    }
    output = next;
  }
  losses.infinite = between(output, worst_output).own;
  return losses;
}

// A Fourier transform's rounding errors are relative to the largest mass, and would swamp the tail
// that decides a small delta. So each mass is multiplied by exp(tilt * loss) first, which commutes
// with convolution and lifts that tail. The tilted sum lies between `low` and `high`.
struct Window {
  double tilt = 0;
  double low = -kInfinity;
  double high = kInfinity;
};

// Each choice comes from a Chernoff bound, at the best of a fixed list of orders.
Window ChooseWindow(const Losses& losses, double rounds, double delta) {
  std::vector<double> orders;
  std::vector<double> cumulants;
  for (double order = 1e-7 / losses.spacing; order < 4 / losses.spacing; order *= 1.5) {
    orders.push_back(order);
    cumulants.push_back(rounds * losses.Cumulant(order));
  }
  Window window;
  double best = kInfinity;
  for (size_t i = 0; i < orders.size(); ++i) {
    const double bound = (cumulants[i] - std::log(delta)) / orders[i];
    // The whole order would lift the far tail as well, and need a much wider window.
    if (bound < best) window.tilt = orders[i] / 2;
    best = std::min(best, bound);
  }
  const double at_tilt = rounds * losses.Cumulant(window.tilt);
  const auto narrow = [&](double order, double cumulant) {
    const double end = (cumulant - at_tilt - std::log(kMassOutside)) / (order - window.tilt);
    if (order > window.tilt) window.high = std::min(window.high, end);
    if (order < window.tilt) window.low = std::max(window.low, end);
  };
  for (size_t i = 0; i < orders.size(); ++i) {
    narrow(orders[i], cumulants[i]);
    if (i % 2 == 0) narrow(-orders[i], rounds * losses.Cumulant(-orders[i]));
  }
  return window;
}

std::complex<double> Power(std::complex<double> base, int64_t exponent) {
  std::complex<double> result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (std::norm(base) < 1e-100) return 0;
    if (exponent % 2 == 1) result *= base;
    base *= base;
  }
  return result;
}

// The sum of the losses of `rounds` rounds, within the window. No mass is below the true one: what
// wraps around in the circular convolution only adds to them.
Losses Compose(const Losses& round, int64_t rounds, const Window& window) {
  const auto count = static_cast<double>(rounds);
  Losses sum{.spacing = round.spacing,
             .first = static_cast<int64_t>(std::floor(window.low / round.spacing))};
  const auto needed = static_cast<uint64_t>((window.high - window.low) / round.spacing) + 3;
  const uint64_t size = std::bit_ceil(std::max<uint64_t>(needed, 16));

  const double cumulant = round.Cumulant(window.tilt);
  std::vector<double> tilted(size);
  for (int64_t i = 0; i < std::ssize(round.masses); ++i) {
    tilted[static_cast<uint64_t>(round.first + i) % size] +=
        std::exp(std::log(round.masses[i]) + window.tilt * round.At(i) - cumulant);
  }
  Eigen::FFT<double> fourier;
  fourier.SetFlag(Eigen::FFT<double>::HalfSpectrum);
  std::vector<std::complex<double>> spectrum;
  fourier.fwd(spectrum, tilted);
  double magnitude = 0;
  for (std::complex<double>& term : spectrum) {
    const std::complex<double> power = Power(term, rounds - 1);
    magnitude += std::abs(power.real()) + std::abs(power.imag());
    term *= power;
  }
  fourier.inv(tilted, spectrum);
  // The power multiplies each term's rounding error by the number of rounds.
  const double rounding =
      32 * std::numeric_limits<double>::epsilon() * count * magnitude / static_cast<double>(size);

  const auto untilt = [&](double mass, double loss) {
    return std::min(1.0, mass * std::exp(count * cumulant - window.tilt * loss));
  };
  sum.masses.resize(needed);
  for (int64_t i = 0; i < std::ssize(sum.masses); ++i) {
    const double mass = tilted[static_cast<uint64_t>(sum.first + i) % size];
    sum.masses[i] = untilt(std::max(mass, 0.0) + rounding, sum.At(i));
  }
  sum.infinite = count * round.infinite + untilt(kMassOutside, window.high);
  return sum;
}

// Walks down the grid until delta is passed, and solves for epsilon within that step.
double EpsilonAt(const Losses& losses, double delta) {
  if (losses.infinite >= delta) return kInfinity;
  const double decay = std::exp(-losses.spacing);
  // Of the losses from point i up: their mass, and their mass times exp(At(i) - loss).
  double above = losses.infinite;
  double discounted = 0;
  for (int64_t i = std::ssize(losses.masses) - 1; i > 0; --i) {
    above += losses.masses[i];
    discounted = discounted * decay + losses.masses[i];
    if (above - discounted * decay > delta) {
      return losses.At(i) + std::min(0.0, std::log((above - delta) / discounted));
    }
  }
  return losses.At(0);
}

}  // namespace

double NormalDensity(double z) { return std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi); }

double NormalTail(double z) { return std::erfc(z / std::numbers::sqrt2) / 2; }

double ComposedEpsilon(const SampledGaussian& run, Neighbour neighbour, double delta) {
  const Round round{.shift = 1 / run.noise_multiplier, .rate = run.rate};
  const auto rounds = static_cast<double>(run.rounds);
  // The outputs beyond this, in all the rounds together, use less than 10^-5 of delta.
  const double reach = std::sqrt(2 * std::log(1e5 * rounds / delta));
  double spacing = round.SuitableSpacing();
  constexpr int kMostAttempts = 8;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    const Losses losses = Discretize(round, neighbour, reach, spacing);
    if (run.rounds == 1) return std::max(0.0, EpsilonAt(losses, delta));
    const Window window = ChooseWindow(losses, rounds, delta);
    const double points = (window.high - window.low) / losses.spacing;
    if (points < kMostPointsInSum) {
      return std::max(0.0, EpsilonAt(Compose(losses, run.rounds, window), delta));
    }
    spacing = 2 * losses.spacing * points / kMostPointsInSum;
  }
  return kInfinity;
}

}  // namespace muster::internal
