// A gRPC server with no port of its own, which serves the connections that it is given.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "muster/rpc/support/transport.h"

namespace muster::internal {

// The calls in flight on a listener.
struct CallCount {
  const size_t most;
  std::atomic<size_t> in_flight = 0;
};

// Destroying it ends every call, and blocks until its threads have stopped.
class GrpcServer {
 public:
  // Whose connections it is given.
  enum class Callers : uint8_t { kTrusted, kOtherUsers };

  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const ListenOptions& options,
                                                           const std::vector<Service>& services,
                                                           std::shared_ptr<CallCount> calls,
                                                           Callers callers);
  virtual ~GrpcServer() = default;

  // `connection` must not block.
  virtual void Serve(Socket connection) = 0;
};

}  // namespace muster::internal
