#pragma once

#include <memory>

#include "muster/serving/internal/implementation.h"

namespace muster::serving::internal {

struct ComputationRunner {
  Implementation::Run run;
  Pace pace = Pace::kAnyLength;
  bool repeatable = false;
};

// Runs a computation of a function type: its graphs on the runtime's engine and shared state, or
// all of it on a stack of executors if it is federated. Fails now if a graph does not compile.
// `separate_rows` is as in RunSite.
absl::StatusOr<ComputationRunner> MakeRunner(const std::shared_ptr<Runtime>& runtime,
                                             const Computation& function,
                                             const BindOptions& options, bool separate_rows);

}  // namespace muster::serving::internal
