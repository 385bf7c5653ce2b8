// The conditions of an experiment: attacks, schedules and targets.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/learning/summary.h"

namespace muster {

struct Attack {
  enum class Kind : uint8_t {
    kFlipSigns,   // A client trains, and then moves its weights `scale` times as far the other way.
    kFlipLabels,  // A client trains with each label y replaced by classes - 1 - y.
  };

  // Reads "signs" or "labels".
  static absl::StatusOr<Kind> ParseKind(std::string_view name);

  Kind kind = Kind::kFlipSigns;

  // Who attacks, in every round: these clients, or else this share of all, which the seed picks.
  std::vector<int64_t> clients;
  double share = 0;

  double scale = 1;

  // Labels outside 0 to classes - 1, which mark rows to ignore, stay as they are.
  int64_t classes = 0;
  // The labels' position among the batch's tensors. By default, the last one of integers.
  std::optional<int> label_column;
};

// From a round's number, which counts from 1, to a factor for the clients' learning rates. An
// error fails the round.
using Schedule = std::function<absl::StatusOr<double>(int64_t round)>;

// With t = round - 1, reads:
//
//   "exponential:G"  G^t
//   "step:N:G"       G^floor(t / N)
//   "cosine:N"       (1 + cos(pi * t / N)) / 2, and 0 from t = N on
//   "linear:N"       1 - t / N, and 0 from t = N on
//   "warmup:N"       round / N, up to 1
//
// Several that are joined by commas multiply.
absl::StatusOr<Schedule> ParseSchedule(std::string_view text);

// A figure of RoundSummary at which a run is done.
struct Target {
  // Reads "accuracy>=0.9" or "test_loss<=0.3".
  static absl::StatusOr<Target> Parse(std::string_view text);

  bool IsReachedBy(const RoundSummary& summary) const;

  std::string figure;
  double value = 0;
  bool at_most = false;  // Otherwise the figure must be at least the value.
};

}  // namespace muster
