#include "muster/sites/site_records.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "muster/base/status.h"
#include "muster/sites/policy/audit_log.h"
#include "muster/sites/policy/request_store.h"

namespace muster {
namespace {

absl::Status CheckIsStateFolder(const std::string& folder) {
  if (internal::RequestStore(folder).exists()) return absl::OkStatus();
  return NotFound("no site has kept its state in ", Quote(folder));
}

absl::Status Decide(const std::string& folder, std::string_view typed_digest,
                    ApprovalRequest::State state, std::string_view decision) {
  MUSTER_RETURN_IF_ERROR(CheckIsStateFolder(folder));
  const std::string digest =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(ToAbsl(typed_digest)));
  const internal::RequestStore requests(folder);
  MUSTER_ASSIGN_OR_RETURN(std::optional<ApprovalRequest> request, requests.Find(digest));
  if (!request) return NotFound("no driver has asked this site for ", digest);
  if (request->state == state) return absl::OkStatus();
  // The log comes first, so that no decision can be in force without an entry.
  MUSTER_RETURN_IF_ERROR(internal::AuditLog(folder).Append({
      .decision = std::string(decision),
      .asker = request->asker,
      .digest = digest,
      .reason = Concat("by the user with the id ", getuid()),
  }));
  request->state = state;
  return requests.Save(*request);
}

}  // namespace

absl::StatusOr<std::string> DefaultSitesFolder() {
  const auto variable = [](const char* name) {
    const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return std::filesystem::path(value != nullptr ? value : "");
  };
  std::filesystem::path state = variable("XDG_STATE_HOME");
  if (!state.is_absolute()) state = variable("HOME") / ".local/state";
  if (state.is_absolute()) return (state / "muster/sites").string();
  return FailedPrecondition("HOME is not set, so the site's state folder must be given (--state)");
}

absl::StatusOr<std::vector<ApprovalRequest>> ListRequests(const std::string& state_folder) {
  MUSTER_RETURN_IF_ERROR(CheckIsStateFolder(state_folder));
  return internal::RequestStore(state_folder).List();
}

absl::Status ApproveRequest(const std::string& state_folder, std::string_view digest) {
  return Decide(state_folder, digest, ApprovalRequest::State::kApproved, "approved");
}

absl::Status DenyRequest(const std::string& state_folder, std::string_view digest) {
  return Decide(state_folder, digest, ApprovalRequest::State::kDenied, "denied");
}

absl::StatusOr<AuditSummary> VerifyAuditLog(const std::string& state_folder) {
  MUSTER_RETURN_IF_ERROR(CheckIsStateFolder(state_folder));
  return internal::AuditLog(state_folder).Verify();
}

}  // namespace muster
