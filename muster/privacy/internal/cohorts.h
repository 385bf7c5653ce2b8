// Draws the cohorts of a private run.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "muster/privacy/internal/noise_plan.h"
#include "muster/privacy/secure_random.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// The *turns* are an int64 tensor of this shape, which starts as zeros. A client's row is the last
// round that it was in, and how many it was in. A plan without limits has no rows, since its
// guarantee needs the cohorts to be forgotten.
Shape TurnsShape(const NoisePlan& plan);

// In order. Without limits, each client is drawn independently. With them, the cohort is drawn
// among the clients that they allow, and is short if too few are left.
std::vector<int64_t> DrawCohort(const NoisePlan& plan, int64_t round, const Tensor& turns,
                                SecureRandom& random);

void RecordTurns(int64_t round, std::span<const int64_t> cohort, Tensor& turns);

}  // namespace muster::internal
