// The intrinsics that are aggregates with fixed parts.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "muster/values/computation.h"

namespace muster::internal {

// The parts of a federated_aggregate, as typed leaves. Each leaf of the state is combined by AddV2,
// Minimum or Maximum with a term that reads only the member, so folds may be merged in a tree.
struct Reduction {
  Computation zero;  // Takes no argument.
  Computation accumulate;
  Computation merge;
  Computation report;
};

// Whether it is federated_sum, federated_mean, federated_weighted_mean, federated_min or
// federated_max.
bool IsReduction(std::string_view uri);

// For one of those. The member of a weighted mean is the pair <value,weight>. Fails with
// INVALID_ARGUMENT if the intrinsic cannot take such members, or a shape is not fully known.
absl::StatusOr<Reduction> MakeReduction(std::string_view uri, const Type& member);

// The error that MakeReduction would give, with `op` for the intrinsic's name.
absl::Status CheckReducible(std::string_view op, std::string_view uri, const Type& member);

}  // namespace muster::internal
