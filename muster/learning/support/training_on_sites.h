// Train, for the layer that knows how sites agree on their data.
#pragma once

#include "absl/functional/function_ref.h"
#include "muster/learning/site_clients.h"
#include "muster/learning/training.h"

namespace muster::internal {

// Called once the options are known to be good, since it may wait long for the sites. It gets the
// model's batch type, or null for a classifier.
using AgreeWithSites = absl::FunctionRef<absl::StatusOr<SiteClients>(const Type* batch)>;

absl::StatusOr<RoundReport> TrainOnSites(const Classifier& classifier,
                                         const TrainingOptions& options, AgreeWithSites agree,
                                         const std::function<void(const RoundReport&)>& on_round);
absl::StatusOr<RoundReport> TrainOnSites(const Model& model, const TrainingOptions& options,
                                         AgreeWithSites agree,
                                         const std::function<void(const RoundReport&)>& on_round);

}  // namespace muster::internal
