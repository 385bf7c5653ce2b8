#include "muster/privacy/toeplitz.h"

#include <bit>
#include <cmath>
#include <vector>

#include <catch2/catch.hpp>

namespace muster {
namespace {

double Diagonal(const BufferedToeplitz& matrix, int below) {
  if (below <= 0) return below == 0 ? 1 : 0;
  double sum = 0;
  for (const auto& buffer : matrix.buffers) sum += buffer.scale * std::pow(buffer.decay, below - 1);
  return sum;
}

// Bit r of `pattern` says whether the client is in round r.
bool IsAllowed(unsigned pattern, const ParticipationLimits& limits) {
  for (int gap = 1; gap < limits.min_separation; ++gap) {
    if ((pattern & (pattern >> gap)) != 0) return false;
  }
  return std::popcount(pattern) <= limits.max_participations;
}

TEST_CASE("The sensitivity is the greatest over every pattern that the limits allow") {
  constexpr int kRounds = 10;
  const ParticipationLimits limits =
      GENERATE(ParticipationLimits{1, 1}, ParticipationLimits{1, 10}, ParticipationLimits{3, 2},
               ParticipationLimits{4, 100});
  const BufferedToeplitz matrix = BufferedToeplitz::Optimized(kRounds, limits);
  double whole = 0;
  double of_row = 0;
  for (unsigned pattern = 0; pattern < 1U << kRounds; ++pattern) {
    if (!IsAllowed(pattern, limits)) continue;
    double squares = 0;
    for (int row = 0; row < kRounds; ++row) {
      double sum = 0;
      for (int round = 0; round < kRounds; ++round) {
        if (((pattern >> round) & 1) != 0) sum += Diagonal(matrix, row - round);
      }
      squares += sum * sum;
      of_row = std::max(of_row, sum);
    }
    whole = std::max(whole, std::sqrt(squares));
  }
  CHECK(matrix.Sensitivity(kRounds, limits) == Approx(whole).epsilon(1e-12));
  CHECK(matrix.RowSensitivity(kRounds, limits) == Approx(of_row).epsilon(1e-12));
}

TEST_CASE("The chosen matrix is nearly the best Toeplitz matrix, and beats independent noise") {
  // For one participation the best is the square root of the matrix of prefix sums, whose error
  // and sensitivity are both the norm of its first column (Dvijotham et al., 2024).
  const int64_t rounds = GENERATE(1, 30, 2000);
  double best = 0;
  double entry = 1;
  for (int64_t t = 1; t <= rounds; ++t) {
    best += entry * entry;
    entry *= 1 - 0.5 / static_cast<double>(t);
  }
  const auto cost = [&](const BufferedToeplitz& matrix, const ParticipationLimits& limits) {
    return matrix.Error(rounds) * matrix.Sensitivity(rounds, limits);
  };
  const double once = cost(BufferedToeplitz::Optimized(rounds, {}), {});
  CHECK(once >= best * (1 - 1e-12));
  CHECK(once <= best * 1.02);
  CHECK(cost({}, {}) == Approx(std::sqrt(rounds)));

  const ParticipationLimits often = {.min_separation = 10, .max_participations = rounds};
  if (rounds > 1)
    CHECK(cost(BufferedToeplitz::Optimized(rounds, often), often) < cost({}, often) / 1.5);
}

}  // namespace
}  // namespace muster
