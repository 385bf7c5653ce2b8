#include "muster/service/remote.h"

#include <algorithm>
#include <utility>

#include "muster/service/internal/driver_sessions.h"

namespace muster {
namespace {

// TFF's worker has gRPC's default patience with pings, and hangs up on a driver that exceeds it.
constexpr absl::Duration kShortestTffKeepalive = absl::Seconds(330);

absl::StatusOr<internal::ConnectOptions> ToConnectOptions(const std::string& address,
                                                          const RemoteOptions& options) {
  if (options.connect_timeout <= absl::ZeroDuration() ||
      options.keepalive <= absl::ZeroDuration()) {
    return InvalidArgument("the connect timeout and the keepalive must be above zero");
  }
  internal::ConnectOptions connect{.connect_timeout = options.connect_timeout,
                                   .keepalive = options.keepalive};
  if (options.mode == RemoteMode::kTff) {
    connect.keepalive = std::max(connect.keepalive, kShortestTffKeepalive);
  }
  MUSTER_ASSIGN_OR_RETURN(connect.address, internal::Address::Parse(address));
  if (!options.tls) return connect;
  MUSTER_ASSIGN_OR_RETURN(internal::TlsMaterial tls, internal::LoadTls(*options.tls));
  if (tls.server_name.empty()) {
    tls.server_name = connect.address.is_unix() ? "localhost" : connect.address.host;
  }
  connect.tls = std::move(tls);
  return connect;
}

std::shared_ptr<Executor> MakeExecutor(const internal::ConnectOptions& connect,
                                       const RemoteOptions& options,
                                       const Cardinalities& cardinalities) {
  return internal::MakeSessionExecutor([=] {
    internal::Link link{internal::Connection::Make(connect), connect.address.ToString()};
    if (options.mode == RemoteMode::kStreaming) {
      return OpenStreamingSession(std::move(link), cardinalities);
    }
    return OpenUnarySession(std::move(link), cardinalities,
                            options.mode == RemoteMode::kTff
                                ? internal::MakeTffProtocol(options.tff_dialect)
                                : internal::MakeMusterProtocol());
  });
}

}  // namespace

absl::StatusOr<std::shared_ptr<Executor>> MakeRemoteExecutor(const std::string& address,
                                                             const RemoteOptions& options,
                                                             const Cardinalities& cardinalities) {
  MUSTER_ASSIGN_OR_RETURN(const auto connect, ToConnectOptions(address, options));
  return MakeExecutor(connect, options, cardinalities);
}

absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeRemoteExecutorFactory(
    const std::string& address, const RemoteOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const auto connect, ToConnectOptions(address, options));
  return MakeExecutorFactory([connect, options](const Cardinalities& cardinalities) {
    return MakeExecutor(connect, options, cardinalities);
  });
}

}  // namespace muster
