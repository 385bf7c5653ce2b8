// Coordinators and sites in the test's own process, over real sockets on loopback.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "muster/executors/context.h"
#include "muster/sites/coordinator.h"
#include "muster/sites/coordinator/listening_roster.h"
#include "muster/sites/coordinator/roster_cohort.h"
#include "muster/sites/site.h"
#include "muster/sites/site_value.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace muster::testing {

inline CancelToken Patiently() { return CancelToken::After(absl::Minutes(2)); }

// Sites by name. Each has a state folder of its own, which it finds again if it is restarted.
class TestSites {
 public:
  // For a site that approves every computation, and says that the value has 100 rows.
  SiteOptions Options(const std::string& coordinator, const std::string& name,
                      const Value& data) const {
    SiteOptions options{
        .coordinator = coordinator, .name = name, .data = Must(MakeSiteData(data, 100))};
    options.policy.approve_all = true;
    options.state_folder = folder_ / name;
    return options;
  }

  Site& Start(const SiteOptions& options) {
    Stop(options.name);
    return *(running_[options.name] = Must(Site::Start(options)));
  }

  void Stop(const std::string& name) { running_.erase(name); }
  Site& operator[](const std::string& name) const { return *running_.at(name); }
  const ScratchFolder& folder() const { return folder_; }

 private:
  ScratchFolder folder_;
  std::map<std::string, std::unique_ptr<Site>> running_;
};

struct Federation {
  explicit Federation(CoordinatorOptions options) { Listen(std::move(options)); }

  // In place of the last coordinator.
  void Listen(CoordinatorOptions options) {
    coordinator = nullptr;
    options.on_pass = [this](const Participation& pass) { passes.push_back(pass); };
    coordinator = Must(Coordinator::Start(std::move(options)));
  }

  SiteOptions Options(const std::string& name, const Value& data) const {
    return sites.Options(coordinator->address(), name, data);
  }
  Site& Join(const std::string& name, const Value& data) {
    return sites.Start(Options(name, data));
  }

  // Of a computation whose parameter is the sites' data. It waits for the sites.
  absl::StatusOr<Value> Invoke(const Computation& computation) const {
    Must(coordinator->WaitForSites(Patiently()));
    return Context(coordinator->factory(), /*seed=*/1)
        .Invoke(computation, coordinator->data(computation.type()->parameter()->member()),
                {.cancel = Patiently()});
  }

  TestSites sites;
  std::vector<Participation> passes;
  std::unique_ptr<Coordinator> coordinator;
};

// Sends real sites whatever requests a test makes up.
class RawCoordinator {
 public:
  explicit RawCoordinator(CoordinatorOptions options)
      : port_(Must(internal::ListeningRoster::Start(std::move(options)))) {}

  std::string address() const { return port_.address(); }

  // It waits for the whole federation first.
  internal::RosterCohort Cohort(const std::vector<std::string>& names,
                                const CancelToken& cancel = Patiently()) const {
    Must(port_.roster()->WaitForSites(Patiently()));
    return {*port_.roster(), names, cancel};
  }

  absl::StatusOr<Value> Ask(const std::string& site, const internal::SiteRequest& request,
                            const CancelToken& cancel = Patiently()) const {
    const auto answers = Cohort({site}, cancel).Ask([&](size_t) { return request; }, {});
    if (!answers.ok()) return answers.status();
    return *answers->front();
  }

 private:
  internal::ListeningRoster port_;
};

}  // namespace muster::testing
