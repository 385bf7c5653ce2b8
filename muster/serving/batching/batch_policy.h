// Decides whether a function's calls are batched, and how a batch that is not full runs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "muster/serving/binding.h"
#include "muster/serving/internal/runtime.h"
#include "muster/serving/signature.h"

namespace muster::serving::internal {

// How a batch with fewer rows than the batch size runs.
enum class ShortBatch : uint8_t {
  kNever,
  // Copies of a real row fill it up. The kernels then see the shapes of a full batch, and so round
  // as they do for one.
  kPadded,
  // The same, and then again with other padding, to see that padding does not show in the results.
  kPaddedTwice,
  // As it is, since padding would show in the state that the function changes.
  kRealRows,
};

struct BatchPolicy {
  int64_t size = 0;  // 0 if calls are not batched.
  absl::Duration max_wait = absl::InfiniteDuration();
  ShortBatch short_batch = ShortBatch::kNever;

  // If the signature allows batches and there are none, why, and how to ask for them. It goes
  // after the function's name in a message.
  std::string why_not;

  // If set, the rows of a full batch of arguments may run together only if this accepts it.
  std::function<bool(const Value& batch)> may_share_run;
};

// Both fail with INVALID_ARGUMENT for a bad signature or option.
absl::StatusOr<BatchPolicy> PolicyForCallable(const Signature& signature,
                                              const BindOptions& options);
// A `repeatable` function changes nothing that outlives a run.
absl::StatusOr<BatchPolicy> PolicyForComputation(const std::shared_ptr<Runtime>& runtime,
                                                 const Computation& function, bool repeatable,
                                                 const Signature& signature,
                                                 const BindOptions& options);

}  // namespace muster::serving::internal
