// Ways to deal a labelled data set out to clients.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster {

struct Partition {
  enum class Kind : uint8_t {
    kIid,        // Equal shares, at random.
    kShards,     // `count` runs a client of the examples sorted by label: so few classes each.
    kDirichlet,  // Each class is dealt out in shares drawn from a Dirichlet distribution.
    kLabels,     // Each client has `count` classes, and shares each equally with its other holders.
    kSizes,      // Random examples, in shares drawn from a Dirichlet distribution.
    kColumn,     // Each value of `column` is a client.
  };

  // Reads "iid", "shards", "shards:COUNT", "dirichlet:ALPHA", "labels:COUNT", "sizes:ALPHA" or
  // "column:NAME", which ToString writes.
  static absl::StatusOr<Partition> Parse(std::string_view text);
  std::string ToString() const;

  // Whether the clients' shares depend on the examples' labels.
  bool reads_labels() const {
    return kind == Kind::kShards || kind == Kind::kDirichlet || kind == Kind::kLabels;
  }

  Kind kind = Kind::kIid;
  // For kDirichlet and kSizes. The smaller it is, the more the clients differ.
  double alpha = 0;
  // For kShards and kLabels.
  int64_t count = 2;
  // For kColumn.
  std::string column;
};

// The examples of each client, as indices of `labels` in a random order. Each example goes to one
// client, and each client gets at least one. Fails with INVALID_ARGUMENT if there are too few
// examples, or if kLabels would leave a class to no client.
//
// For kColumn, pass the column in place of the labels, and the number of its different values as
// `clients`. The clients are then in the order of their values.
absl::StatusOr<std::vector<std::vector<int64_t>>> DealExamples(std::span<const int32_t> labels,
                                                               int64_t clients,
                                                               const Partition& partition,
                                                               uint64_t seed);

// A class for each row of a tensor of labels, numbered from 0 in the labels' order, to deal by.
// Integers, bools and one-hot rows are classes already. So are floats that take few values, and
// other floats fall into the ten classes between their deciles. Fails with INVALID_ARGUMENT for
// NaN, and for rows of several values that are not one-hot.
absl::StatusOr<std::vector<int32_t>> ClassesOfLabels(const Tensor& labels);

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
