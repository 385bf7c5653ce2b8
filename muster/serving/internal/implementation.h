// A function's own work, apart from how calls reach it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "muster/serving/batching/batch_policy.h"
#include "muster/serving/binding.h"
#include "muster/serving/internal/runtime.h"
#include "muster/serving/signature.h"

namespace muster::serving::internal {

enum class Pace : uint8_t {
  kMayBlock,
  // These two run on a coroutine, and wait only by suspending it.
  kAnyLength,
  kBounded,  // It takes about as long as it last did on arguments of the same size.
};

struct Implementation {
  // Takes the tuple of the arguments. Safe on any number of threads, and never throws.
  using Run =
      std::function<absl::StatusOr<Value>(Value arguments, const RandomKey&, const CancelToken&)>;

  Signature signature;
  std::optional<Computation> computation;  // A callable has none, and needs no random key.
  BatchPolicy batches;
  Pace pace = Pace::kAnyLength;

  Run run;
  // For a batch that is not full. Null unless the policy is ShortBatch::kRealRows.
  Run run_short;
};

// The failures are those of Server::Bind.
absl::StatusOr<Implementation> ImplementCallable(const Signature& signature, Callable function,
                                                 const BindOptions& options);
absl::StatusOr<Implementation> ImplementGraph(const std::shared_ptr<Runtime>& runtime,
                                              const Signature& signature, const GraphBody& body,
                                              const BindOptions& options);
absl::StatusOr<Implementation> ImplementComputation(const std::shared_ptr<Runtime>& runtime,
                                                    const Computation& computation,
                                                    const BindOptions& options);

}  // namespace muster::serving::internal
