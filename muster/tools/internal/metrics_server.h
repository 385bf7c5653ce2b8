// Prometheus's view of this process.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "muster/rpc/support/address.h"
#include "muster/service/support/process_status.h"

namespace muster::internal {

// Serves /metrics over HTTP, on threads of its own.
class MetricsServer {
 public:
  // Call it before any gRPC server starts, or that server's calls are not counted. Fails with
  // UNAVAILABLE if it cannot listen.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const Address& address);

  virtual ~MetricsServer() = default;

  // With the port that it took.
  virtual Address address() const = 0;

  // Adds the metrics of a process that serves. `read` is called on the HTTP thread.
  virtual void WatchServer(std::function<ProcessStatus()> read) = 0;
};

}  // namespace muster::internal
