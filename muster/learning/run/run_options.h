// What follows from a trainer's options.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/learning/round/round_plan.h"
#include "muster/learning/run/client_data.h"
#include "muster/learning/trainer.h"

namespace muster::internal {

// Those that RoundPlan does not check.
absl::Status CheckOptions(const TrainerOptions& options, int64_t clients);

// Fails for what needs more of a client than its part in a sum, or makes sense only in a
// simulation.
absl::Status CheckSuitsSites(const TrainerOptions& options);

// The size of a cohort, before and after a share is rounded.
double ExpectedCohort(const TrainerOptions& options, int64_t clients);
int64_t CohortSize(const TrainerOptions& options, int64_t clients);

// For each client. Empty if there is no attack.
std::vector<bool> ChooseAttackers(const TrainerOptions& options, int64_t clients);

// All that a checkpoint must share with the run that resumes from it.
CheckpointFolder::Settings SettingsOf(const Model& model, const ClientBatches& clients,
                                      const TrainerOptions& options, const RoundPlan& plan);

}  // namespace muster::internal
