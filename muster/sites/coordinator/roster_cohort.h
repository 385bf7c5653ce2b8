#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "muster/sites/coordinator/cohort.h"
#include "muster/sites/coordinator/roster.h"

namespace muster::internal {

// Some of a roster's sites, under the rules for those that are late or lost.
class RosterCohort final : public SiteCohort {
 public:
  // The roster is complete, has these names, and outlives this.
  RosterCohort(Roster& roster, const std::vector<std::string>& names, CancelToken cancel);

  size_t size() const override { return sites_.size(); }
  const std::string& name(size_t site) const override { return sites_[site].name; }
  absl::StatusOr<Answers> Ask(absl::FunctionRef<SiteRequest(size_t site)> request,
                              const AskOptions& options) override;
  absl::Status LeaveOut(size_t site, std::string reason) override;
  void NoteContribution(size_t site) override { sites_[site].contributed = true; }

  Participation participation() const;

 private:
  struct Site {
    std::string name;
    std::optional<std::string> left_out;  // Why.
    bool contributed = false;
    std::optional<int64_t> process;  // The one that gave its earlier answers in this pass.
  };

  // One site's part in one Ask.
  struct Exchange {
    std::shared_ptr<SiteConnection> connection;  // On which the request is under way.
    int64_t process = 0;
    int tries = 0;
    absl::Time deadline;
    bool waits_for_owner = false;
    // Set while the site has been away for longer than the patience.
    std::optional<std::string> overdue;
    std::optional<Value> answer;
  };

  absl::Status AwaitAnswers(absl::FunctionRef<SiteRequest(size_t site)> request,
                            const AskOptions& options, std::vector<Exchange>& exchanges);

  // Each takes an exchange as far as it can go now.
  absl::Status Collect(Site& site, Exchange& exchange, bool repeatable) const;
  absl::Status Send(Site& site, Exchange& exchange, absl::FunctionRef<SiteRequest()> request) const;

  absl::Status CheckEnoughRemain(int least) const;

  Roster& roster_;
  const CoordinatorOptions& options_;
  const CancelToken cancel_;
  std::vector<Site> sites_;
  int least_;
};

}  // namespace muster::internal
