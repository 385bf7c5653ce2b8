// What a site's owner lets leave the site. docs/reference/site-policy.md describes the file.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster {

// Differential privacy for all of a site's data, whatever a driver computes from it.
struct SiteNoise {
  // The greatest Euclidean norm of all the numbers that one pass gives.
  double clip = 1;
  // The standard deviation of the noise on each number, as a multiple of `clip`.
  double noise_multiplier = 1;

  // The budget, for all runs together. No pass starts that would exceed it.
  double epsilon = 1;
  double delta = 1e-5;

  // Whether the statistics that the site computes itself may leave without noise, outside the
  // budget. If not, they are refused.
  bool exact_statistics = false;
};

// The defaults are the policy of a site that has no file.
struct SitePolicy {
  // Both fail with INVALID_ARGUMENT, naming the line, for text that is not TOML, an unknown key, or
  // a value of the wrong type or out of range.
  static absl::StatusOr<SitePolicy> Read(const std::string& path);
  static absl::StatusOr<SitePolicy> Parse(std::string_view toml);

  // Fails with INVALID_ARGUMENT, naming the setting, if one is out of range.
  absl::Status Validate() const;

  // On one line, as in "min_rows=10, secure_aggregation=true".
  std::string ToString() const;

  // The least number of rows behind an aggregate, a bin of a histogram or a category's name.
  int64_t min_rows = 10;

  // Digests that are approved in advance, besides those that ApproveRequest has recorded.
  std::set<std::string> approved;
  // For trials: no computation needs an approval. All else holds. No file can set it.
  bool approve_all = false;

  // Whether sums may leave only masked.
  bool secure_aggregation = false;

  // For trials: the driver gets a failed computation's own message, which may hold any data.
  bool error_details = false;

  std::optional<SiteNoise> noise;
};

}  // namespace muster
