// Training on sites whose policies clip their results and add noise.
#pragma once

#include <memory>

#include "muster/learning/privacy_mechanism.h"

namespace muster {

// For TrainerOptions::privacy. A site clips all the numbers of a pass together, so under this
// mechanism it sends only its update, without a weight, a loss or a count. Every site is in every
// round, and the server takes the sum of the updates over the number of sites.
//
// It adds no noise and keeps no account itself. A site whose budget is spent fails the round with
// RESOURCE_EXHAUSTED.
std::shared_ptr<const PrivacyMechanism> MakeNoiseAtSites();

}  // namespace muster
