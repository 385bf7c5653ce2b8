#pragma once

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "muster/engine/op_table.h"
#include "muster/values/computation.h"

namespace muster::serving::internal {

// What can be told of a computation without running it. Where in doubt, it promises less.
struct Survey {
  std::vector<Computation> leaves;
  // The digests of the leaves that use a named variable or queue, which they do not initialise.
  absl::flat_hash_set<Digest> sharing;
  bool federated = false;
  // Whether it changes nothing that outlives a run.
  bool repeatable = true;
  // Whether the sizes of its arguments, and not their values, decide how long it computes.
  bool bounded = true;
};

// Fails with INVALID_ARGUMENT if a node asks for a device that is not a CPU.
absl::StatusOr<Survey> SurveyComputation(const Computation& computation, const OpTable& ops);

}  // namespace muster::serving::internal
