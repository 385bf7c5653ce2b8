// The privacy loss distribution of the sampled Gaussian mechanism, and its composition.
#pragma once

#include <cstdint>

#include "muster/privacy/accountant.h"

namespace muster::internal {

// The standard normal density at `z`, and the probability above it.
double NormalDensity(double z);
double NormalTail(double z);

// How the other population differs from the one that the run is on.
enum class Neighbour : uint8_t { kRemove, kAdd };

// An upper bound on epsilon against one kind of neighbour. The run must have rounds, noise, and a
// rate strictly between 0 and 1.
double ComposedEpsilon(const SampledGaussian& run, Neighbour neighbour, double delta);

}  // namespace muster::internal
