// The flags of `muster site` for its policy, its approvals and its audit log.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "muster/sites/site_policy.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {

class PolicyFlags {
 public:
  std::vector<Flag> Flags();

  // Whether the flags ask for one of the owner's tasks, such as --pending, in place of joining.
  bool has_task() const;

  // Does that task, and prints its outcome.
  absl::Status RunTask(const std::string& state_folder) const;

  absl::StatusOr<SitePolicy> Get() const;

 private:
  std::optional<std::string> path_;
  bool approve_all_ = false;

  bool pending_ = false;
  bool approved_ = false;
  std::optional<std::string> approve_;
  std::optional<std::string> withdraw_;
  bool verify_audit_ = false;
};

}  // namespace muster::internal
