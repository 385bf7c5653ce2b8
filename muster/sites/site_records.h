// What a site's owner does with the site's state folder: approvals, and the audit log. These
// functions block, and may be called from any process while the site runs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster {

// A computation that a driver has asked a site to run.
struct SiteRequest {
  std::string digest;  // 64 hexadecimal digits.
  std::string asker;
  std::string time;  // When it was first asked for, in UTC.
  // Lines that tell what it reads, what it runs, and what would leave. They are safe to print.
  std::vector<std::string> description;
};

// Those that wait for an approval, and those that have one, oldest first. All functions here fail
// with NOT_FOUND if no site has used the folder.
absl::StatusOr<std::vector<SiteRequest>> PendingRequests(const std::string& state_folder);
absl::StatusOr<std::vector<SiteRequest>> ApprovedRequests(const std::string& state_folder);

// Admits a pending request from now on, and logs that. It does nothing for one that is approved
// already, and fails with NOT_FOUND for any other.
absl::Status ApproveRequest(const std::string& state_folder, std::string_view digest);

// Takes an approval back, and logs that. Fails with NOT_FOUND if there is none.
absl::Status WithdrawApproval(const std::string& state_folder, std::string_view digest);

struct AuditSummary {
  int64_t entries = 0;
  std::string last_hash;  // It covers every entry. Empty if there are none.
};

// Checks the chain of the audit log. Fails with DATA_LOSS, naming the line, if an entry was
// changed, added, moved or removed.
absl::StatusOr<AuditSummary> VerifyAuditLog(const std::string& state_folder);

}  // namespace muster
