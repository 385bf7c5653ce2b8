#include "muster/sites/coordinator.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/executors/support/passes/own_runner.h"
#include "muster/sites/coordinator/listening_roster.h"
#include "muster/sites/coordinator/site_runner.h"
#include "muster/sites/site_value.h"

namespace muster {
namespace internal {
namespace {

// Gives a stack a client for each site, unless it is asked for another number.
class SitesFactory final : public ExecutorFactory {
 public:
  SitesFactory(std::shared_ptr<ExecutorFactory> stacks, int sites)
      : stacks_(std::move(stacks)), sites_(sites) {}

  absl::StatusOr<std::shared_ptr<Executor>> Create(const Cardinalities& cardinalities) override {
    Cardinalities with_clients = cardinalities;
    with_clients.try_emplace(Placement::kClients, sites_);
    return stacks_->Create(with_clients);
  }

  void CleanUp() override { stacks_->CleanUp(); }

 private:
  const std::shared_ptr<ExecutorFactory> stacks_;
  const int sites_;
};

class RunningCoordinator final : public Coordinator {
 public:
  explicit RunningCoordinator(ListeningRoster port) : port_(std::move(port)) {}

  ~RunningCoordinator() override {
    if (runner_) runner_->Stop();
  }

  absl::Status MakeFactory() {
    LocalOptions local = options().local;
    local.num_clients.reset();
    const auto make_runner = [&](std::shared_ptr<DirectCaller> caller) {
      runner_ = std::make_shared<SiteRunner>(port_.roster(), std::move(caller));
      return runner_;
    };
    MUSTER_ASSIGN_OR_RETURN(auto stacks, MakeFactoryWithRunner(std::move(local), make_runner));
    factory_ = std::make_shared<SitesFactory>(std::move(stacks), options().sites);
    return absl::OkStatus();
  }

  const CoordinatorOptions& options() const override { return port_.roster()->options(); }
  std::string address() const override { return port_.address(); }
  std::vector<SiteInfo> sites() const override { return port_.roster()->sites(); }
  std::shared_ptr<ExecutorFactory> factory() const override { return factory_; }

  absl::StatusOr<std::vector<SiteInfo>> WaitForSites(const CancelToken& cancel) override {
    MUSTER_RETURN_IF_ERROR(CheckMayWait());
    return port_.roster()->WaitForSites(cancel);
  }

  Value data(const std::optional<Type>& member) const override {
    std::vector<Value> references;
    for (const SiteInfo& site : sites()) references.push_back(SiteReference(site.name, member));
    return Value::AtClients(std::move(references), member);
  }

 private:
  ListeningRoster port_;
  std::shared_ptr<SiteRunner> runner_;
  std::shared_ptr<ExecutorFactory> factory_;
};

}  // namespace
}  // namespace internal

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(CoordinatorOptions options) try {
  MUSTER_ASSIGN_OR_RETURN(auto port, internal::ListeningRoster::Start(std::move(options)));
  auto coordinator = std::make_unique<internal::RunningCoordinator>(std::move(port));
  MUSTER_RETURN_IF_ERROR(coordinator->MakeFactory());
  return coordinator;
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster
