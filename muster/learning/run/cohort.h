// Trains a cohort, in as many parts as its memory asks for.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/executors/context.h"
#include "muster/learning/round/compiled_round.h"
#include "muster/learning/run/client_data.h"
#include "muster/learning/run/client_states.h"

namespace muster::internal {

struct Participant {
  int64_t client = 0;
  std::optional<bool> attacks;  // Set if the run has an attack.
  // Both set if training is asynchronous.
  std::optional<double> staleness;
  std::optional<Value> model;
};

struct CohortTask {
  const Context& context;
  const CompiledRound& round;
  const ClientBatches& clients;
  ClientStates& states;  // The cohort's next states are staged in it.
  int64_t memory = 0;    // TrainerOptions::cohort_memory.

  Value model;
  Value inputs;  // The `round` of CompiledRound::train.
  Value frozen;
  InvokeOptions options;
};

struct CohortResult {
  Value totals;
  Value aggregated;  // As CompiledRound::update takes it. Empty if none was there to be gathered.
};

// The participants must be in the order of their clients. There may be none.
absl::StatusOr<CohortResult> TrainCohort(const CohortTask& task,
                                         std::span<const Participant> cohort);

}  // namespace muster::internal
