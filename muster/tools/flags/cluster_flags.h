#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "muster/service/server.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {

// The worker's flags for cluster sessions, and the services that they set up.
class ClusterFlags {
 public:
  // The command's own flags, and then these.
  std::vector<Flag> After(std::vector<Flag> flags);

  // The port that this task has in --cluster, if any.
  std::optional<int> OwnPort() const;

  // Starts a server that also takes part in cluster sessions.
  absl::StatusOr<std::unique_ptr<Server>> StartServer(std::shared_ptr<ExecutorFactory> factory,
                                                      const ServerOptions& options,
                                                      const std::optional<TlsOptions>& to_peers);

 private:
  std::string cluster_;
  std::string job_;
  int task_ = 0;
  std::string peers_;
  double peer_timeout_seconds_ = 8;
  int cpu_devices_ = 1;
};

}  // namespace muster::internal
