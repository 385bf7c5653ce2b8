#include "muster/service/server.h"

#include <utility>

#include "muster/rpc/support/health.h"
#include "muster/service/internal/session_services.h"
#include "muster/service/support/listen_options.h"
#include "muster/service/support/process_status.h"
#include "muster/service/support/rpc_service.h"

namespace muster {
namespace {

class OneExecutor final : public ExecutorFactory {
 public:
  explicit OneExecutor(std::shared_ptr<Executor> executor) : executor_(std::move(executor)) {}

  absl::StatusOr<std::shared_ptr<Executor>> Create(const Cardinalities& /*asked*/) override {
    return executor_;
  }
  void CleanUp() override { executor_->Close(); }

 private:
  const std::shared_ptr<Executor> executor_;
};

}  // namespace

struct Server::Parts {
  std::shared_ptr<internal::SessionTable> sessions;
  std::vector<std::shared_ptr<RpcService>> further;
  std::unique_ptr<internal::Listener> listener;
  std::string address;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    std::shared_ptr<ExecutorFactory> factory, const ServerOptions& options,
    std::vector<std::shared_ptr<RpcService>> further) {
  if (!factory) return InvalidArgument("a server needs a factory or an executor");
  ServerOptions guarded = options;
  guarded.own_user_only = options.own_user_only.value_or(true);
  MUSTER_ASSIGN_OR_RETURN(const internal::ListenOptions listen, internal::ToListenOptions(guarded));
  auto parts = std::make_unique<Parts>();
  parts->sessions = std::make_shared<internal::SessionTable>(std::move(factory), options);
  std::vector<internal::Service> services;
  for (const auto& service : further) {
    if (!service) return InvalidArgument("a service is null");
    for (internal::Service& each : service->services()) services.push_back(std::move(each));
  }
  parts->further = std::move(further);
  services.push_back(MakeExecutorService(parts->sessions));
  services.push_back(MakeTffService(parts->sessions));
  services.push_back(internal::MakeStatusService([sessions = parts->sessions] {
    return internal::ReadProcessStatus(sessions->stats(), sessions->options().engine);
  }));
  std::vector<std::string> names;
  names.reserve(services.size());
  for (const internal::Service& service : services) names.push_back(service.name);
  services.push_back(internal::MakeHealthService(std::move(names)));
  MUSTER_ASSIGN_OR_RETURN(parts->listener, internal::Listener::Start(listen, std::move(services)));
  parts->address = parts->listener->address().ToString();
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(std::shared_ptr<Executor> executor,
                                                      const ServerOptions& options) {
  std::shared_ptr<ExecutorFactory> factory;
  if (executor) factory = std::make_shared<OneExecutor>(std::move(executor));
  return Start(std::move(factory), options);
}

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() {
  for (const auto& service : parts_->further) service->Stop();
  parts_->listener.reset();
  parts_->sessions->CloseAll();
}

const std::string& Server::address() const { return parts_->address; }
Server::Stats Server::stats() const { return parts_->sessions->stats(); }

}  // namespace muster
