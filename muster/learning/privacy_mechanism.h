// What a trainer asks of a mechanism of differential privacy.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/learning/aggregator.h"
#include "muster/learning/summary.h"
#include "muster/values/value.h"

namespace muster {

// The mechanism's part in one run. The trainer calls it on one thread at a time. In each round it
// calls Charge, puts the ledger on the disk, trains the cohort, and calls Release. Then it calls
// Commit, unless the round has failed or was cancelled, in which case the next Charge is for the
// same round again.
//
// Under privacy, the server gets nothing from the clients but what Release gives. So integer
// buffers stay as they are, an empty cohort is a round like any other, a cohort cannot be named,
// and a summary has nothing that was counted or measured at the clients.
class PrivateRun {
 public:
  virtual ~PrivateRun() = default;

  // Bounds what each client sends, which must all be in Message::sum. Its Combine gets what Release
  // gave as ServerInput::sum, and no value or weight. Its Check refuses unsuitable algorithms.
  virtual const Aggregator& aggregator() const = 0;

  // Whether the budget allows no further round.
  virtual bool exhausted() const = 0;

  // Accounts for one more attempt at a round, and draws its cohort: distinct clients in increasing
  // order, perhaps none. Fails with RESOURCE_EXHAUSTED if the budget does not allow it.
  virtual absl::StatusOr<std::vector<int64_t>> Charge(int64_t round) = 0;

  // All that has been charged. It has a file of its own, so it never goes back with a checkpoint.
  virtual Value ledger() const = 0;

  // From the cohort's sum of Message::sum to what the server may see, such as that sum with noise.
  virtual Type ReleasedType(const Type& sum) const { return sum; }
  virtual absl::StatusOr<Value> Release(Value sum) = 0;

  // Ends the round, and gives figures for its summary, such as epsilon.
  virtual Figures Commit() = 0;

  // Whatever else must be in the checkpoint of the last committed round.
  virtual Value state() const { return {}; }
};

// The settings of a mechanism. Immutable, so one may serve several runs.
class PrivacyMechanism {
 public:
  struct Run {
    int64_t clients = 0;
    double cohort = 0;  // The expected size: TrainerOptions::cohort, with a share not rounded.
    std::optional<int64_t> planned_rounds;
    Type update;                                   // As an aggregator gets it.
    std::shared_ptr<const Aggregator> aggregator;  // TrainerOptions::aggregator; usually null.
    // What an earlier run left in the checkpoint folder. A run that ended during its first round
    // leaves a ledger and no state.
    std::optional<Value> ledger;
    std::optional<Value> state;
  };

  virtual ~PrivacyMechanism() = default;

  // Its name and all its settings. A checkpoint or a ledger made with another is refused.
  virtual std::string Describe() const = 0;

  virtual absl::StatusOr<std::unique_ptr<PrivateRun>> Start(const Run& run) const = 0;
};

}  // namespace muster
