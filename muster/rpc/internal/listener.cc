// Joins an acceptor to gRPC, and decides which connections are whose.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/rpc/internal/grpc_server.h"
#include "muster/rpc/internal/peer_user.h"
#include "muster/rpc/internal/reflection.h"
#include "muster/rpc/support/acceptor.h"
#include "muster/rpc/support/network_start.h"

namespace muster::internal {
namespace {

// gRPC pings only during calls. Between calls the kernel's probes find a machine that has vanished.
// The other kernel answers them even for a process that is stopped, so a live driver keeps its
// connection however long it is idle. TensorFlow's sessions depend on that.
void ConfigureTcp(const Socket& connection, absl::Duration keepalive) {
  constexpr int64_t kMostProbeSeconds = 3600;
  constexpr int kUnansweredProbes = 90;
  const auto seconds =
      static_cast<int>(std::clamp<int64_t>(absl::ToInt64Seconds(keepalive), 1, kMostProbeSeconds));
  connection.SetOption(IPPROTO_TCP, TCP_NODELAY, 1);
  connection.SetOption(SOL_SOCKET, SO_KEEPALIVE, 1);
  connection.SetOption(IPPROTO_TCP, TCP_KEEPIDLE, seconds);
  connection.SetOption(IPPROTO_TCP, TCP_KEEPINTVL, seconds);
  // This bounds the probing, and also a write that the other end does not take.
  connection.SetOption(IPPROTO_TCP, TCP_USER_TIMEOUT, kUnansweredProbes * seconds * 1000);
}

// gRPC does not say on which connection a call came. So the connections of other users go to a
// second gRPC server, which starts when the first of them arrives.
class PortListener final : public Listener {
 public:
  PortListener(ListenOptions options, std::vector<Service> services)
      : options_(std::move(options)),
        services_(std::move(services)),
        calls_(std::make_shared<CallCount>(options_.max_calls)) {}

  absl::Status Listen() {
    MUSTER_ASSIGN_OR_RETURN(auto sockets, ListeningSockets::Open(options_.address));
    if (options_.other_users == OtherUsers::kRefused) {
      MUSTER_RETURN_IF_ERROR(CheckPeerUsersAreKnown(sockets->sockets().front()));
    }
    MUSTER_ASSIGN_OR_RETURN(for_trusted_, StartServer(GrpcServer::Callers::kTrusted));
    const auto role = options_.for_monitoring ? Acceptor::Role::kMonitoring : Acceptor::Role::kMain;
    MUSTER_ASSIGN_OR_RETURN(acceptor_,
                            Acceptor::Start(std::move(sockets), role, [this](Socket connection) {
                              return Take(std::move(connection));
                            }));
    return absl::OkStatus();
  }

  Address address() const override { return acceptor_->address(); }

 private:
  absl::StatusOr<std::unique_ptr<GrpcServer>> StartServer(GrpcServer::Callers callers) const {
    return GrpcServer::Start(options_, services_, calls_, callers);
  }

  absl::Status Take(Socket connection) {
    if (!options_.address.is_unix()) ConfigureTcp(connection, options_.keepalive);
    const bool trusted = IsTrusted(connection);
    if (!trusted && !for_other_users_) {
      MUSTER_ASSIGN_OR_RETURN(for_other_users_, StartServer(GrpcServer::Callers::kOtherUsers));
    }
    (trusted ? for_trusted_ : for_other_users_)->Serve(std::move(connection));
    return absl::OkStatus();
  }

  bool IsTrusted(const Socket& connection) const {
    if (options_.other_users == OtherUsers::kTrusted) return true;
    const absl::StatusOr<uid_t> user = PeerUser(connection);
    return user.ok() && *user == geteuid();
  }

  const ListenOptions options_;
  const std::vector<Service> services_;
  const std::shared_ptr<CallCount> calls_;
  std::unique_ptr<GrpcServer> for_trusted_;
  std::unique_ptr<GrpcServer> for_other_users_;  // Only the acceptor's thread uses it.
  std::unique_ptr<Acceptor> acceptor_;           // Last, so that it stops before the servers do.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(const ListenOptions& options,
                                                          std::vector<Service> services) {
  MUSTER_RETURN_IF_ERROR(CheckRoomForNetwork());
  DropLogLinesThatWouldBlock();
  services.push_back(MakeReflectionService(services));
  auto listener = std::make_unique<PortListener>(options, std::move(services));
  MUSTER_RETURN_IF_ERROR(listener->Listen());
  return listener;
}

}  // namespace muster::internal
