// The driver's end of a worker's services. These functions block.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "muster/cluster/internal/session_core.h"
#include "muster/cluster/worker.h"

namespace muster::cluster::internal {

absl::StatusOr<std::shared_ptr<SessionCore>> OpenRemoteSession(const std::string& address,
                                                               const Graph& graph,
                                                               const SessionOptions& options,
                                                               const RemoteOptions& remote);

absl::Status ResetRemote(const std::string& address, const std::vector<std::string>& containers,
                         const RemoteOptions& remote);

absl::StatusOr<Usage> GetRemoteUsage(const std::string& address, const RemoteOptions& remote);

}  // namespace muster::cluster::internal
