// Muster's services on a gRPC server, whether that is a listener's or the host program's.
#pragma once

#include <grpcpp/server_builder.h>

#include <functional>
#include <memory>
#include <vector>

#include "muster/rpc/internal/grpc_server.h"
#include "muster/rpc/internal/grpc_support.h"

namespace muster::internal {

// The services, and the completion queue on which their calls run.
class GrpcServices {
 public:
  struct Options {
    bool refuses_all() const {
      return callers == GrpcServer::Callers::kOtherUsers && other_users == OtherUsers::kRefused;
    }

    std::shared_ptr<CallCount> calls;
    GrpcServer::Callers callers = GrpcServer::Callers::kTrusted;
    OtherUsers other_users = OtherUsers::kTrusted;

    // If set, it is called on a network thread, once for each method, when the server starts to
    // shut down.
    std::function<void()> on_shutdown;

    // Cancelling it ends every call with its status.
    CancelToken end_calls;
  };

  // Registers them. Once the builder's server has shut down, stop the poller before destroying
  // this.
  GrpcServices(grpc::ServerBuilder& builder, const std::vector<Service>& services, Options options);
  ~GrpcServices();

  Poller& poller() const { return *poller_; }

  // Starts to take calls. The server must have started.
  void Open();

 private:
  class Registered;

  const Options options_;
  const std::shared_ptr<Poller> poller_;
  std::vector<std::unique_ptr<Registered>> services_;
};

}  // namespace muster::internal
