#pragma once

#include <string>

#include "muster/rpc/support/transport.h"
#include "muster/service/remote.h"

namespace muster {
struct GrpcChannel;
}  // namespace muster

namespace muster::internal {

// Checks the address and the options, and loads their certificates.
absl::StatusOr<ConnectOptions> ToConnectOptions(const std::string& address,
                                                const RemoteOptions& options);
absl::StatusOr<ConnectOptions> ToConnectOptions(const GrpcChannel& channel,
                                                const RemoteOptions& options);

}  // namespace muster::internal
