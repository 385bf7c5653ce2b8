// Adds one round's noise to the clients' sum.
#pragma once

#include "absl/status/statusor.h"
#include "muster/base/scheduler.h"
#include "muster/privacy/internal/noise_plan.h"
#include "muster/privacy/secure_random.h"
#include "muster/values/value.h"

namespace muster::internal {

struct NoisyMean {
  Value mean;      // As PrivateSum::Release gives it.
  Tensor buffers;  // float64[element, buffer]: the decayed sums of the noise so far.
};

// Draws from the key's streams from 1 up. The result does not depend on the scheduler's threads.
absl::StatusOr<NoisyMean> AddNoise(const NoisePlan& plan, const Value& sums, const Tensor& buffers,
                                   const SecretKey& key, Scheduler& scheduler);

}  // namespace muster::internal
