// The server's side of a private run: who takes part, the noise on their sum, and the account.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/scheduler.h"
#include "muster/privacy/privacy_options.h"
#include "muster/values/value.h"

namespace muster {

// Releases, once a round, the noisy mean of the vectors of a cohort that it has drawn. A round is
// Charge, Release and Commit. One that is given up before Commit starts again with Charge.
//
// Clients send integers, so that their sum is exact and its sensitivity is exactly bound(). The
// noise is an integer too. Only the noisy sum is ever turned into floating point.
//
// Use it on one thread at a time. Its methods block.
class PrivateSum {
 public:
  struct Run {
    // These three are public facts, outside the guarantee.
    int64_t clients = 0;
    double cohort = 0;     // The expected size.
    int64_t elements = 0;  // Of one client's vector.

    // To resume, the last ledger() and the last state() that were saved.
    std::optional<Value> ledger;
    std::optional<Value> state;
  };

  // Fails with INVALID_ARGUMENT for settings that do not fit each other or the run, and with
  // FAILED_PRECONDITION for a ledger or a state of other settings.
  static absl::StatusOr<PrivateSum> Open(const PrivacyOptions& options, const Run& run);

  PrivateSum(PrivateSum&&) noexcept;
  PrivateSum& operator=(PrivateSum&&) noexcept;
  ~PrivateSum();

  double noise_multiplier() const;
  double delta() const;

  // The caller must see to it that no client's vector has a greater Euclidean norm.
  double bound() const;

  int64_t rounds() const;  // How many were committed.

  // What all the charges so far have spent, those of rounds that were given up or lost included.
  double epsilon() const;

  // Whether another round would pass the budget.
  bool exhausted() const;

  // Charges for the next round, and draws its cohort, which is in order, may be empty, and must
  // stay a secret. Fails with RESOURCE_EXHAUSTED if the budget does not allow it.
  absl::StatusOr<std::vector<int64_t>> Charge();

  // The charges. Save it after Charge and before Release, so that a crash cannot undo one.
  Value ledger() const;

  // Adds noise to the cohort's sums, which are int64 tensors in any nest of tuples. Gives them in
  // float64, divided by bound() and by the expected size of a cohort. Fails with
  // FAILED_PRECONDITION unless there is a charge that it has not used yet.
  absl::StatusOr<Value> Release(const Value& sums, Scheduler& scheduler = *Scheduler::Default());

  // Ends the round. It does nothing unless the last Charge was followed by a Release.
  void Commit();

  // For the checkpoint of the last committed round. With correlated noise it is a secret, because
  // it holds what is needed to take the noise off again.
  Value state() const;

 private:
  struct Account;
  explicit PrivateSum(std::unique_ptr<Account> account);
  std::unique_ptr<Account> account_;
};

}  // namespace muster
