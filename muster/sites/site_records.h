// What a site's owner does with the site's state folder: approvals, and the audit log. These
// functions block, and may be called from any process while the site runs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster {

// The folder in which sites keep their state folders by default, each under its site's name:
// muster/sites in $XDG_STATE_HOME, or else in ~/.local/state. Fails if neither is known.
absl::StatusOr<std::string> DefaultSitesFolder();

// A computation that a driver has asked a site to run.
struct ApprovalRequest {
  enum class State : uint8_t { kPending, kApproved, kDenied };

  std::string digest;  // 64 hexadecimal digits.
  State state = State::kPending;
  std::string asker;
  std::string time;  // When it was first asked for, in UTC.
  // Sentences that tell what it reads, what it runs, and what would leave. They are safe to print.
  std::vector<std::string> description;
};

// Oldest first. This and the following fail with NOT_FOUND if no site has used the folder.
absl::StatusOr<std::vector<ApprovalRequest>> ListRequests(const std::string& state_folder);

// Each decides on a request from now on, in place of any earlier decision, and logs that. Fails
// with NOT_FOUND unless ListRequests has the digest.
absl::Status ApproveRequest(const std::string& state_folder, std::string_view digest);
absl::Status DenyRequest(const std::string& state_folder, std::string_view digest);

struct AuditSummary {
  std::string path;
  int64_t entries = 0;
  std::string last_hash;  // It covers every entry.
};

// Checks the chain of the audit log. Fails with DATA_LOSS, naming the line, if an entry was
// changed, added, moved or removed.
absl::StatusOr<AuditSummary> VerifyAuditLog(const std::string& state_folder);

}  // namespace muster
