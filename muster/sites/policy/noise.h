// Clipping and noise at a site, and the account of the privacy that they spend.
#pragma once

#include <filesystem>
#include <utility>

#include "absl/status/statusor.h"
#include "muster/sites/site_policy.h"
#include "muster/values/value.h"

namespace muster::internal {

// Fails with INVALID_ARGUMENT if a setting is out of range, or the budget allows no pass at all.
absl::Status CheckNoise(const SiteNoise& noise);

// Takes real tensors in a nest of tuples as one vector, clips it, and adds noise. A vector that is
// not finite counts as zero. The tensors keep their dtypes, to whose ranges they are rounded.
absl::StatusOr<Value> ClipAndAddNoise(const SiteNoise& noise, const Value& tensors);

// The file `privacy` of a state folder. It stays right if the policy's noise changes between runs.
class PrivacyLedger {
 public:
  static absl::StatusOr<PrivacyLedger> Open(const std::filesystem::path& state_folder,
                                            const SiteNoise& noise);

  double epsilon() const;  // What has been spent.
  bool exhausted() const;  // Whether one more pass would exceed the budget.

  // Accounts for one pass. The charge is on the disk when this returns.
  absl::Status Charge();

 private:
  PrivacyLedger(std::filesystem::path path, const SiteNoise& noise)
      : path_(std::move(path)), noise_(noise) {}

  std::filesystem::path path_;
  SiteNoise noise_;
  double spent_ = 0;  // See CostOfPass.
};

}  // namespace muster::internal
