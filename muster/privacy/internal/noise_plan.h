// What follows from the settings of a private run, and stays the same throughout it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "muster/privacy/privacy_options.h"
#include "muster/privacy/private_sum.h"
#include "muster/privacy/toeplitz.h"

namespace muster::internal {

struct NoisePlan {
  // The options must be valid.
  static absl::StatusOr<NoisePlan> Make(const PrivacyOptions& options, const PrivateSum::Run& run);

  // Of `done` finished rounds, and `charged` - `done` that were lost.
  double Epsilon(int64_t done, int64_t charged) const;

  // One line with all that the cost of a round depends on.
  std::string ToString() const;

  int64_t clients = 0;
  int64_t elements = 0;
  double rate = 1;
  double cohort = 0;  // Its expected size. With correlated noise, a whole number.
  double delta = 0;
  double noise_multiplier = 0;

  // Only correlated noise has limits, and buffers in its matrix.
  std::optional<ParticipationLimits> limits;
  BufferedToeplitz matrix;

  // The greatest norm of a client's integers. One of them is 2^shift of the noise's integers.
  double bound = 0;
  int shift = 0;
};

}  // namespace muster::internal
