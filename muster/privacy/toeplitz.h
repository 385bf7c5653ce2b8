// The matrices of correlated noise (DP-FTRL), after McMahan, Xu and Zhang, "A Hassle-free Algorithm
// for Private Learning in Practice" (2024).
#pragma once

#include <cstdint>
#include <vector>

namespace muster {

// How often one client may take part in a run. Both are at least 1.
struct ParticipationLimits {
  // The least difference between the numbers of two rounds that it is in.
  int64_t min_separation = 1;
  int64_t max_participations = 1;
};

// A buffered linear Toeplitz matrix C. It is lower triangular, with 1 on its diagonal, and with the
// sum of scale * decay^(t - 1) over its buffers on the t-th diagonal below that.
//
// A run adds the noise C^-1 z to its rounds' sums x, where z is independent from round to round.
// That reveals as much as C x + z does, and later rounds cancel much of the earlier rounds' noise.
//
// The methods need decays from 0 to 1, and scales that are not negative and add up to at most 1.
// They take time in proportion to `rounds`, which must not be negative.
struct BufferedToeplitz {
  struct Buffer {
    double decay = 0;
    double scale = 0;
  };
  std::vector<Buffer> buffers;

  // A matrix of three buffers, which a local search picks for the least Error at a given privacy.
  // It is the same on every processor.
  static BufferedToeplitz Optimized(int64_t rounds, const ParticipationLimits& limits);

  // The most that one client's vectors, each of norm at most 1, can change the first `rounds` rows
  // of C x, in Euclidean norm.
  double Sensitivity(int64_t rounds, const ParticipationLimits& limits) const;

  // The same, for any one of those rows.
  double RowSensitivity(int64_t rounds, const ParticipationLimits& limits) const;

  // The standard deviation of the total noise of `rounds` rounds, if that of z is 1.
  double Error(int64_t rounds) const;
};

}  // namespace muster
