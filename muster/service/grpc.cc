// The services' part of grpc.h. Its remote executors are in remote.cc, and its pool in
// worker_pool.cc.

#include "muster/service/grpc.h"

#include <utility>

#include "muster/rpc/support/host_server.h"
#include "muster/service/internal/session_services.h"
#include "muster/service/support/listen_options.h"
#include "muster/service/support/rpc_service.h"

namespace muster {
namespace {

using internal::SessionTable;
using MakeProtocol = internal::Service (*)(const std::shared_ptr<SessionTable>&);

// One protocol, over sessions of its own.
class SessionService final : public RpcService {
 public:
  SessionService(std::shared_ptr<SessionTable> sessions, MakeProtocol make_protocol)
      : sessions_(std::move(sessions)), make_protocol_(make_protocol) {}
  ~SessionService() override { sessions_->CloseAll(); }

  std::vector<internal::Service> services() override { return {make_protocol_(sessions_)}; }
  size_t max_calls() const override { return sessions_->options().max_calls; }

 private:
  const std::shared_ptr<SessionTable> sessions_;
  const MakeProtocol make_protocol_;
};

absl::Status AddSessionService(grpc::ServerBuilder& builder,
                               std::shared_ptr<ExecutorFactory> factory,
                               const ServerOptions& options, MakeProtocol make_protocol) {
  if (!factory) return InvalidArgument("a service needs a factory");
  MUSTER_RETURN_IF_ERROR(internal::PrepareForAnotherServer(options));
  return AddService(
      builder, std::make_shared<SessionService>(
                   std::make_shared<SessionTable>(std::move(factory), options), make_protocol));
}

}  // namespace

absl::Status AddExecutorService(grpc::ServerBuilder& builder,
                                std::shared_ptr<ExecutorFactory> factory,
                                const ServerOptions& options) {
  return AddSessionService(builder, std::move(factory), options, internal::MakeExecutorService);
}

absl::Status AddTffService(grpc::ServerBuilder& builder, std::shared_ptr<ExecutorFactory> factory,
                           const ServerOptions& options) {
  return AddSessionService(builder, std::move(factory), options, internal::MakeTffService);
}

absl::Status AddService(grpc::ServerBuilder& builder, std::shared_ptr<RpcService> service) {
  if (!service) return InvalidArgument("the service is null");
  return internal::AddToHostServer(builder, service->services(), service->max_calls(),
                                   [service] { service->Stop(); });
}

}  // namespace muster
