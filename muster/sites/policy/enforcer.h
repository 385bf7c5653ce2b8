// The one place where a site decides what runs and what leaves.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/cancellation.h"
#include "muster/base/support/files/file_system.h"
#include "muster/sites/policy/audit_log.h"
#include "muster/sites/policy/noise.h"
#include "muster/sites/policy/pass_review.h"
#include "muster/sites/policy/request_store.h"
#include "muster/sites/site_data.h"
#include "muster/sites/site_policy.h"

namespace muster::internal {

// A pass that the policy has let run.
struct Admission {
  std::string asker;
  std::string digest;
  int64_t rows = 0;  // As the site has counted them.

  // For each sink, the zero of its aggregate, or the empty tuple if it gives names of categories.
  std::vector<Value> zeros;
  std::vector<bool> folds;
  bool gives_names = false;
  bool only_statistics = false;  // As in PassReview.

  bool secure = false;
  bool masks_all_sums = false;
  bool adds_noise = false;
};

// A site calls Admit on each pass that it decodes, runs the pass, and sends only what Release then
// gives. Each decision is on the disk, in the audit log, before the method returns, and a method
// that cannot write it fails. All errors but those of Open are fit to send to the driver.
//
// Use it on one thread at a time, for one pass at a time. Every method blocks.
class PolicyEnforcer {
 public:
  // Makes the state folder if need be, and keeps other sites out of it for as long as it lives.
  static absl::StatusOr<std::unique_ptr<PolicyEnforcer>> Open(SitePolicy policy,
                                                              std::string state_folder,
                                                              std::shared_ptr<const SiteData> data);

  struct Request {
    std::string asker;

    // Whether the driver asks for secure aggregation; and for each sink, whether the caller will
    // mask what Release gives. Empty means none.
    bool secure = false;
    std::vector<bool> masked;

    // If it is set, and the pass lacks only an approval, Admit calls it once and waits for the
    // owner or for `cancel`. Otherwise such a pass is refused, and the owner can approve it later.
    std::function<void(const std::string& digest)> on_wait;
    CancelToken cancel;
  };

  // Fails with PERMISSION_DENIED and the reason if the policy forbids the pass, or with
  // RESOURCE_EXHAUSTED if only the privacy budget does. It turns off what else a pass can ask of a
  // worker, such as remembering members and measuring them.
  absl::StatusOr<Admission> Admit(const Request& request, Pass& pass);

  // What may leave in place of the value of each sink, or of the error that the pass gave.
  absl::StatusOr<std::vector<Value>> Release(const Admission& admission,
                                             absl::StatusOr<std::vector<Value>> results);

  // Logs a request that is no pass, cannot be decoded, or breaks the protocol of secure
  // aggregation, and gives the error for the driver. `digest` may be empty.
  absl::Status Refuse(std::string_view asker, std::string_view digest, std::string_view reason);

  // Logs anything else that is about to leave, such as the site's description or a message of
  // secure aggregation. `what` must hold no data, and `sites` are those of a masked sum.
  absl::Status RecordSending(std::string_view asker, std::string_view digest, std::string_view what,
                             int64_t bytes, const std::vector<std::string>& sites = {});

  // Logs a pass that was admitted, and cancelled before anything could leave.
  absl::Status RecordCancellation(const Admission& admission);

 private:
  PolicyEnforcer(SitePolicy policy, std::string state_folder, std::shared_ptr<const SiteData> data,
                 FolderLock lock);

  // The error is the reason for a refusal.
  absl::Status CheckDemands(const Pass& pass, const PassReview& review,
                            const Admission& admission) const;
  absl::StatusOr<int64_t> CountRows(const PassReview& review) const;

  // Gives who has approved the pass, for the log.
  absl::StatusOr<std::string> ObtainApproval(const Request& request, const PassReview& review,
                                             const Admission& admission);
  absl::StatusOr<std::optional<ApprovalRequest::State>> StateOf(const std::string& digest) const;

  absl::Status ReportFailure(const Admission& admission, const absl::Status& failure);
  absl::Status Record(const AuditEntry& entry) const;

  const SitePolicy policy_;
  const std::string state_folder_;
  const std::shared_ptr<const SiteData> data_;
  const FolderLock lock_;
  const AuditLog log_;
  const RequestStore requests_;
  std::optional<PrivacyLedger> ledger_;  // If the policy adds noise.
};

}  // namespace muster::internal
