// The flags of `muster site` for its policy, its approvals and its audit log.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "muster/sites/site.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {

class PolicyFlags {
 public:
  std::vector<Flag> Flags();

  // Sets the policy and the state folder.
  absl::Status ApplyTo(SiteOptions& options) const;

  // Whether the flags ask for one of the owner's tasks, such as --pending, in place of joining.
  bool has_task() const { return CountTasks() > 0; }

  // Does that task, and prints its outcome. Without a name or --state, it looks at all the sites
  // that keep their state in the default place.
  absl::Status RunTask(const std::string& site_name) const;

 private:
  int CountTasks() const;

  std::optional<std::string> path_;
  std::optional<std::string> state_folder_;
  bool approve_all_ = false;

  bool pending_ = false;
  bool decided_ = false;
  std::optional<std::string> approve_;
  std::optional<std::string> deny_;
  bool verify_audit_ = false;
};

}  // namespace muster::internal
