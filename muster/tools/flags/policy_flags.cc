#include "muster/tools/flags/policy_flags.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "absl/strings/ascii.h"
#include "muster/base/status.h"
#include "muster/base/support/escape.h"
#include "muster/base/support/files/file_system.h"
#include "muster/sites/site_records.h"

namespace muster::internal {
namespace {

namespace fs = std::filesystem;
using State = ApprovalRequest::State;

struct StateFolder {
  std::string path;
  std::string flag;  // What chooses it on a command line.
};

template <typename... Pieces>
void PrintLine(const Pieces&... pieces) {
  std::puts(EscapeForOneLine(Concat(pieces...)).c_str());
}

absl::StatusOr<std::vector<StateFolder>> FindFolders(const std::optional<std::string>& given,
                                                     const std::string& site_name) {
  if (given) return std::vector<StateFolder>{{*given, Concat("--state ", Quote(*given))}};
  MUSTER_ASSIGN_OR_RETURN(const fs::path root, DefaultSitesFolder());
  std::vector<StateFolder> folders;
  for (const fs::path& path : ListFolder(root).value_or(std::vector<fs::path>())) {
    std::error_code error;
    const std::string name = path.filename();
    if (!fs::is_directory(path, error) || (!site_name.empty() && name != site_name)) continue;
    folders.push_back({path, Concat("--name ", name)});
  }
  if (!folders.empty()) return folders;
  return NotFound("no site ", site_name.empty() ? "" : Concat("named ", Quote(site_name), " "),
                  "has kept its state in ", Quote(root.string()),
                  "; if it runs with --state, give that here too");
}

void PrintRequest(const ApprovalRequest& request, const StateFolder& folder) {
  const std::string_view state = request.state == State::kPending    ? "Pending"
                                 : request.state == State::kApproved ? "Approved"
                                                                     : "Denied";
  PrintLine(state, ": ", request.digest);
  PrintLine("  ", Quote(request.asker), " first asked for it at ", request.time, ".");
  for (const std::string& line : request.description) PrintLine("  ", line);
  const bool is_approved = request.state == State::kApproved;
  PrintLine(is_approved ? "  To take that back: " : "  To allow it from now on: ", "muster site ",
            folder.flag, is_approved ? " --deny " : " --approve ", request.digest);
  PrintLine("");
}

absl::Status PrintRequests(const std::vector<StateFolder>& folders, bool pending) {
  bool any = false;
  for (const StateFolder& folder : folders) {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<ApprovalRequest> requests, ListRequests(folder.path));
    for (const ApprovalRequest& request : requests) {
      if ((request.state == State::kPending) != pending) continue;
      PrintRequest(request, folder);
      any = true;
    }
  }
  if (!any) {
    PrintLine(pending ? "Nothing waits for an approval." : "Nothing has been approved or denied.");
  } else if (pending) {
    PrintLine("A function can hide rows in the numbers that leave. Approve only what you expect.");
  }
  return absl::OkStatus();
}

// One user's sites may hold different data, so a decision is never made for several at once.
absl::StatusOr<StateFolder> FolderThatHas(const std::vector<StateFolder>& folders,
                                          const std::string& digest) {
  const std::string wanted = absl::AsciiStrToLower(absl::StripAsciiWhitespace(digest));
  std::vector<std::string> flags;
  StateFolder found = folders.front();
  for (const StateFolder& folder : folders) {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<ApprovalRequest> requests, ListRequests(folder.path));
    if (std::ranges::count(requests, wanted, &ApprovalRequest::digest) == 0) continue;
    flags.push_back(folder.flag);
    found = folder;
  }
  if (flags.size() <= 1) return found;
  return InvalidArgument("several sites were asked for that; add ", Join(flags, " or "));
}

absl::Status PrintAuditChecks(const std::vector<StateFolder>& folders) {
  for (const StateFolder& folder : folders) {
    MUSTER_ASSIGN_OR_RETURN(const AuditSummary log, VerifyAuditLog(folder.path));
    PrintLine(log.path, " is intact. Its last entry is number ", log.entries, ", with the hash ",
              log.last_hash);
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Flag> PolicyFlags::Flags() {
  return Joined(
      {Grouped("Policy",
               {{"--policy", &path_,
                 "A TOML file. Without one, only approved aggregates of 10 rows or more leave"},
                {"--state", &state_folder_,
                 "The folder for approvals, the audit log and the privacy budget; by default "
                 "~/.local/state/muster/sites/NAME"},
                {"--approve-all", &approve_all_, "For trials: run computations without approval"}}),
       Grouped("For the site's owner, in place of joining",
               {{"--pending", &pending_, "Show what waits for an approval, and what would leave"},
                {"--approve", &approve_, "Allow the computation with this digest, for all rounds"},
                {"--deny", &deny_, "Refuse the computation with this digest, even if approved"},
                {"--decided", &decided_, "Show what has been approved or denied"},
                {"--verify-audit", &verify_audit_, "Check the chain of the audit log"}})});
}

absl::Status PolicyFlags::ApplyTo(SiteOptions& options) const {
  // An unset shell variable must not quietly give a site a weaker policy, or a new budget.
  if (state_folder_ == "") return InvalidArgument("--state is empty");
  options.state_folder = state_folder_.value_or("");
  if (path_) {
    MUSTER_ASSIGN_OR_RETURN(options.policy, SitePolicy::Read(*path_));
  }
  options.policy.approve_all = approve_all_;
  return absl::OkStatus();
}

int PolicyFlags::CountTasks() const {
  return static_cast<int>(std::ranges::count(
      std::array{pending_, decided_, approve_.has_value(), deny_.has_value(), verify_audit_},
      true));
}

absl::Status PolicyFlags::RunTask(const std::string& site_name) const {
  if (CountTasks() > 1 || approve_all_) {
    return InvalidArgument(
        "give only one of --pending, --approve, --approve-all, --deny, --decided and "
        "--verify-audit");
  }
  MUSTER_ASSIGN_OR_RETURN(const auto folders, FindFolders(state_folder_, site_name));
  if (pending_ || decided_) return PrintRequests(folders, pending_);
  if (verify_audit_) return PrintAuditChecks(folders);

  const std::string& digest = approve_ ? *approve_ : *deny_;
  MUSTER_ASSIGN_OR_RETURN(const StateFolder folder, FolderThatHas(folders, digest));
  MUSTER_RETURN_IF_ERROR((approve_ ? ApproveRequest : DenyRequest)(folder.path, digest));
  PrintLine(approve_ ? "Approved" : "Denied", ", for the site that keeps its state in ",
            folder.path);
  return absl::OkStatus();
}

}  // namespace muster::internal
