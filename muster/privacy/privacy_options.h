// The settings of differential privacy at the level of clients.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace muster {

// DP-FTRL: noise that later rounds partly cancel, for runs whose guarantee may not rest on
// sampling. The run keeps every client within these limits.
struct CorrelatedNoise {
  // The least difference between the numbers of two rounds that a client is in. By default, the
  // most that still fills every cohort.
  std::optional<int64_t> min_separation;
  // By default, as many as that separation allows.
  std::optional<int64_t> max_participations;
};

struct PrivacyOptions {
  // The most that one client adds to a round's sum, in Euclidean norm over the whole model.
  double clip = 1;

  // If set, `clip` is only the first bound. It then moves towards this quantile of the clients'
  // norms, which the run estimates within the same budget (Andrew et al., 2021).
  std::optional<double> clip_quantile;

  // The standard deviation of the noise on the sum, as a multiple of `clip`. Without it, the run
  // takes the least that keeps `rounds` rounds within `epsilon`.
  std::optional<double> noise_multiplier;

  // The budget. No round starts that would pass it.
  std::optional<double> epsilon;

  // By default the lesser of 10^-5 and 0.1 / clients. With more, a run could give away one client's
  // data whole.
  std::optional<double> delta;

  // The rounds to plan for, which finding the multiplier and correlated noise both need. A resumed
  // run keeps the plan that it started with.
  std::optional<int64_t> rounds;

  // Without it, each round draws every client independently, and its noise is independent too.
  std::optional<CorrelatedNoise> correlated;

  // For experiments only. The noise and the cohorts follow from this seed and not from the
  // operating system, so the run repeats, and has no privacy against whoever knows the seed.
  std::optional<uint64_t> seed;

  // Fails with INVALID_ARGUMENT, naming the setting, if one is out of range or if there is neither
  // a multiplier nor a budget.
  absl::Status Validate() const;

  // Every setting that is given, as in "clip=1, noise_multiplier=1.1, delta=1e-05".
  std::string ToString() const;
};

}  // namespace muster
