// The built-in aggregators. docs/reference/aggregators.md has their formulas.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/learning/aggregator.h"

namespace muster {

// Each function below fails with INVALID_ARGUMENT for a setting that is out of range.
using SharedAggregator = std::shared_ptr<const Aggregator>;

// By the weights that the algorithm gives its clients, or else with all clients alike.
SharedAggregator MakeMean(bool weighted = true);

// The next three withstand a minority of clients that send anything at all. They count each client
// once, since an attacker could claim any weight, and they hold the whole cohort's updates. They
// refuse an algorithm whose clients send more than an update, which they could not protect.

// The median of each element. Of an even number, the mean of the middle two.
SharedAggregator MakeMedian();

// The mean of each element, without the floor(share * clients) greatest and as many least. The
// share is at least 0 and below 0.5.
absl::StatusOr<SharedAggregator> MakeTrimmedMean(double share);

struct KrumOptions {
  // How many attackers to withstand. By default, the most that the cohort allows. A cohort needs
  // 2 * attackers + 3 clients.
  std::optional<int64_t> attackers;
  // How many updates to average. With more than one, this is Multi-Krum.
  int64_t selected = 1;
};

// The update that is nearest to its clients - attackers - 2 nearest neighbours.
absl::StatusOr<SharedAggregator> MakeKrum(const KrumOptions& options = {});

// The next three change each client's update, and then hand it to `inner`, which by default is the
// weighted mean. They may wrap each other, each at most once.

struct ClippingOptions {
  double norm = 1;
  // If set, `norm` is only the first bound. After each round, the bound is multiplied by
  // exp(rate * (quantile - the share of the clients that were within it)).
  std::optional<double> quantile;
  double rate = 0.2;
};

// Scales an update down to a Euclidean norm over the whole model. Its figures are `clip`, the
// round's bound, and `clipped_share`. It refuses the algorithms that a median refuses.
absl::StatusOr<SharedAggregator> MakeClipped(const ClippingOptions& options,
                                             SharedAggregator inner = nullptr);

// Rounds each tensor at random, without bias, to 2^bits - 1 evenly spaced levels from minus to plus
// its greatest magnitude. The bits are from 2 to 16.
absl::StatusOr<SharedAggregator> MakeQuantized(int64_t bits, SharedAggregator inner = nullptr);

// Sends the ceil(share * elements) elements of greatest magnitude in the whole model. The client
// keeps the rest, and adds it to its next update.
absl::StatusOr<SharedAggregator> MakeTopK(double share, SharedAggregator inner = nullptr);

// Reads what Describe gives, which is one of
//
//   "mean", "unweighted-mean", "median", "trimmed-mean:SHARE", "krum[:ATTACKERS[:SELECTED]]"
//
// after any of the following, with commas between. After these, "mean" may be left out.
//
//   "clipped:NORM", "adaptive-clipped[:QUANTILE[:NORM[:RATE]]]", "quantized[:BITS]", "top-k:SHARE"
//
// So "clipped:2,median" is the median of clipped updates. ATTACKERS may be "auto". The quantile is
// 0.5 by default, and the bits are 8.
absl::StatusOr<SharedAggregator> ParseAggregator(std::string_view text);

}  // namespace muster
