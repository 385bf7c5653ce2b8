#pragma once

#include <memory>
#include <mutex>

#include "muster/service/support/rpc_service.h"
#include "muster/serving/internal/function_service.h"

namespace muster::serving::internal {

// The function service on a gRPC server that is not the function server's own. That one stays up
// while the function server stops and starts again. Safe on any thread.
class HostedService final : public RpcService, public std::enable_shared_from_this<HostedService> {
 public:
  explicit HostedService(const ServerOptions& options)
      : max_value_bytes_(options.max_value_bytes), max_calls_(options.max_calls) {}

  // Calls fail with "server closed", except between these two. Close blocks as FunctionService's
  // does.
  void Open(FunctionTable functions);
  void Close();

  std::vector<::muster::internal::Service> services() override;
  size_t max_calls() const override { return max_calls_; }
  void Stop() override { Close(); }

 private:
  const size_t max_value_bytes_;
  const size_t max_calls_;

  std::mutex mutex_;
  std::shared_ptr<FunctionService> open_;  // Null while it is closed.
};

}  // namespace muster::serving::internal
