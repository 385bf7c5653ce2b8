// Ways to deal a labelled data set out to clients.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster {

struct Partition {
  enum class Kind : uint8_t {
    kIid,        // Equal shares, at random.
    kShards,     // Two of 2 * clients runs of the examples sorted by label: so few classes each.
    kDirichlet,  // Each class is dealt out in shares drawn from a Dirichlet distribution.
  };

  // Reads "iid", "shards" or "dirichlet:ALPHA", which ToString writes.
  static absl::StatusOr<Partition> Parse(std::string_view text);
  std::string ToString() const;

  Kind kind = Kind::kIid;
  // For kDirichlet. The smaller it is, the more clients differ in their classes and sizes.
  double alpha = 0;
};

// The examples of each client, as indices of `labels` in a random order. Each example goes to one
// client, and each client gets at least one. Fails with INVALID_ARGUMENT if there are too few.
absl::StatusOr<std::vector<std::vector<int64_t>>> DealExamples(std::span<const int32_t> labels,
                                                               int64_t clients,
                                                               const Partition& partition,
                                                               uint64_t seed);

// Indices of examples, each list in a random order.
struct HeldOut {
  std::vector<int64_t> train;
  std::vector<int64_t> test;
};

// Sets `share` of each class aside for testing, but never a whole class. `owners` is empty, or has
// each example's client; then each client keeps an example, unless that would halve the test set.
// Fails with INVALID_ARGUMENT unless the share is at least 0 and below 1.
absl::StatusOr<HeldOut> HoldOutExamples(std::span<const int32_t> labels,
                                        std::span<const int32_t> owners, double share,
                                        uint64_t seed);

// The distinct clients that take part in a round, in increasing order. They depend on nothing but
// the arguments. Fails with INVALID_ARGUMENT unless `cohort` is from 1 to `clients`.
absl::StatusOr<std::vector<int64_t>> SampleCohort(int64_t clients, int64_t cohort, uint64_t seed,
                                                  int64_t round);

}  // namespace muster
