#include "muster/privacy/toeplitz.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/container/inlined_vector.h"
#include "muster/base/support/subnormals.h"

namespace muster {
namespace {

// Multiplies a series of numbers by the part of C below its diagonal, one number at a time.
class Filter {
 public:
  explicit Filter(const BufferedToeplitz& matrix)
      : buffers_(matrix.buffers), sums_(buffers_.size(), 0.0) {}

  // What the earlier numbers add to the next row.
  double Carried() const {
    double carried = 0;
    for (size_t i = 0; i < sums_.size(); ++i) carried += buffers_[i].scale * sums_[i];
    return carried;
  }

  void Push(double number) {
    for (size_t i = 0; i < sums_.size(); ++i) sums_[i] = buffers_[i].decay * sums_[i] + number;
  }

 private:
  const internal::FlushSubnormals flush_;  // The sums decay towards them.
  const std::vector<BufferedToeplitz::Buffer>& buffers_;
  absl::InlinedVector<double, 4> sums_;
};

// Calls `visit` with each row of C x, for the client that takes part as early and as often as it
// may. No other changes C x more, since the diagonals of C are not negative and never grow
// (Kalinin and Lampert, 2024, theorem 2).
template <typename Visit>
void VisitWorstRows(const BufferedToeplitz& matrix, int64_t rounds,
                    const ParticipationLimits& limits, Visit visit) {
  Filter filter(matrix);
  int64_t participations = 0;
  int64_t wait = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    const bool takes_part = wait <= 0 && participations < limits.max_participations;
    if (takes_part) {
      ++participations;
      wait = limits.min_separation;
    }
    --wait;
    const double x = takes_part ? 1 : 0;
    visit(x + filter.Carried());
    filter.Push(x);
  }
}

// The odds of each buffer's decay, and then those of each scale. Any positive odds give a matrix
// that the methods accept, so the search needs no constraints.
constexpr size_t kBuffers = 3;
using Odds = std::array<double, 2 * kBuffers>;

BufferedToeplitz FromOdds(const Odds& odds) {
  double total = 1;
  for (size_t i = 0; i < kBuffers; ++i) total += odds[kBuffers + i];
  BufferedToeplitz matrix;
  for (size_t i = 0; i < kBuffers; ++i) {
    matrix.buffers.push_back({odds[i] / (1 + odds[i]), odds[kBuffers + i] / total});
  }
  return matrix;
}

}  // namespace

// A compass search. It calls no function of libm but sqrt, which every processor rounds alike.
BufferedToeplitz BufferedToeplitz::Optimized(int64_t rounds, const ParticipationLimits& limits) {
  const auto cost_of = [&](const Odds& odds) {
    const BufferedToeplitz matrix = FromOdds(odds);
    return matrix.Error(rounds) * matrix.Sensitivity(rounds, limits);
  };
  // It starts near the square root of the matrix of prefix sums, whose diagonals fall as t^-0.5,
  // with memories that reach up to a client's next turn.
  const auto memory = static_cast<double>(
      limits.max_participations > 1 ? std::min(rounds, limits.min_separation) : rounds);
  const double root = std::sqrt(memory + 1);
  Odds best = {1, root, memory + 1, 0.5, 0.7 / std::sqrt(root), 0.7 / root};
  double least = cost_of(best);
  constexpr int kMostSweeps = 50;
  for (double factor = 4; factor > 1.01; factor = std::sqrt(factor)) {
    for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
      const double before = least;
      for (size_t move = 0; move < 2 * best.size(); ++move) {
        Odds odds = best;
        odds[move / 2] *= move % 2 == 0 ? factor : 1 / factor;
        if (const double cost = cost_of(odds); cost < least) {
          least = cost;
          best = odds;
        }
      }
      if (least > before * (1 - 1e-5)) break;
    }
  }
  return FromOdds(best);
}

double BufferedToeplitz::Sensitivity(int64_t rounds, const ParticipationLimits& limits) const {
  double squares = 0;
  VisitWorstRows(*this, rounds, limits, [&](double row) { squares += row * row; });
  return std::sqrt(squares);
}

double BufferedToeplitz::RowSensitivity(int64_t rounds, const ParticipationLimits& limits) const {
  double most = 0;
  VisitWorstRows(*this, rounds, limits, [&](double row) { most = std::max(most, row); });
  return most;
}

double BufferedToeplitz::Error(int64_t rounds) const {
  // C^-1 is Toeplitz too, so the weight of each z in the total is a prefix sum of its first column.
  Filter filter(*this);
  double weight = 0;
  double squares = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    const double entry = (round == 0 ? 1 : 0) - filter.Carried();
    filter.Push(entry);
    weight += entry;
    squares += weight * weight;
  }
  return std::sqrt(squares);
}

}  // namespace muster
