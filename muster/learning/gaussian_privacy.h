// Differential privacy at the level of clients, for a Trainer. docs/guides/privacy.md is the guide.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "muster/learning/privacy_mechanism.h"
#include "muster/privacy/privacy_options.h"

namespace muster {

// For TrainerOptions::privacy. Each round clips the updates of a secret cohort, adds Gaussian noise
// to their sum, and divides by the expected size of a cohort. If the options give no rounds, it
// plans for TrainerOptions::planned_rounds. Fails as PrivacyOptions::Validate does.
//
// A round's figures are `epsilon`, `delta` and `noise_multiplier`; `clip` if that adapts; and
// `seeded_noise`, which is true, if the options have a seed.
//
// The trainer then refuses any aggregator but a mean, local layers, and an algorithm that is
// asynchronous, keeps state at its clients or has them send more than an update.
absl::StatusOr<std::shared_ptr<const PrivacyMechanism>> MakeGaussianPrivacy(
    const PrivacyOptions& options);

}  // namespace muster
