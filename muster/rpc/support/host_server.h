#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "muster/rpc/support/transport.h"

namespace grpc {
class ServerBuilder;
}  // namespace grpc

namespace muster::internal {

// Adds the services to a gRPC server that the host program builds, which then owns them. When it
// shuts down, `on_stop` is called once, on a thread that may block, and then the calls that are
// left are ended with UNAVAILABLE.
absl::Status AddToHostServer(grpc::ServerBuilder& builder, const std::vector<Service>& services,
                             size_t max_calls, std::function<void()> on_stop);

}  // namespace muster::internal
