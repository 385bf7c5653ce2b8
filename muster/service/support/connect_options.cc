#include "muster/service/support/connect_options.h"

#include <algorithm>
#include <utility>

#include "muster/rpc/support/network_start.h"
#include "muster/service/grpc.h"
#include "muster/service/internal/tls_files.h"

namespace muster::internal {
namespace {

// TFF's worker has gRPC's default patience with pings, and hangs up on a driver that exceeds it.
constexpr absl::Duration kShortestTffKeepalive = absl::Seconds(330);

absl::Status CheckTimes(const RemoteOptions& options) {
  if (options.connect_timeout > absl::ZeroDuration() && options.keepalive > absl::ZeroDuration()) {
    return absl::OkStatus();
  }
  return InvalidArgument("the connect timeout and the keepalive must be above zero");
}

}  // namespace

absl::StatusOr<ConnectOptions> ToConnectOptions(const GrpcChannel& channel,
                                                const RemoteOptions& options) {
  MUSTER_RETURN_IF_ERROR(CheckTimes(options));
  if (!channel.channel) return InvalidArgument("the channel is null");
  if (options.tls)
    return InvalidArgument("a channel has its own credentials, so leave out the option tls");
  MUSTER_RETURN_IF_ERROR(CheckRoomForNetwork());
  return ConnectOptions{.connect_timeout = options.connect_timeout,
                        .channel = channel.channel,
                        .channel_name = channel.name.empty() ? "the given channel" : channel.name};
}

absl::StatusOr<ConnectOptions> ToConnectOptions(const std::string& address,
                                                const RemoteOptions& options) {
  MUSTER_RETURN_IF_ERROR(CheckTimes(options));
  ConnectOptions connect{.connect_timeout = options.connect_timeout,
                         .keepalive = options.keepalive};
  if (options.mode == RemoteMode::kTff) {
    connect.keepalive = std::max(connect.keepalive, kShortestTffKeepalive);
  }
  MUSTER_ASSIGN_OR_RETURN(connect.address, Address::Parse(address));
  MUSTER_RETURN_IF_ERROR(CheckRoomForNetwork());
  if (!options.tls) return connect;
  MUSTER_ASSIGN_OR_RETURN(TlsMaterial tls, LoadTls(FilesOf(*options.tls)));
  if (tls.server_name.empty()) {
    tls.server_name = connect.address.is_unix() ? "localhost" : connect.address.host;
  }
  connect.tls = std::move(tls);
  return connect;
}

}  // namespace muster::internal
