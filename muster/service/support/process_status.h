// muster.v1.StatusService, from both ends.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "muster/base/pending.h"
#include "muster/rpc/support/transport.h"
#include "muster/service/server.h"

namespace muster::internal {

// As the message of this name in muster/proto/status.proto.
struct ProcessStatus {
  std::string version;
  std::string numerics;
  double uptime_seconds = 0;
  bool draining = false;
  uint64_t sessions = 0;
  uint64_t values = 0;
  uint64_t value_bytes = 0;
  uint64_t running_computations = 0;
  uint64_t threads = 0;
  uint64_t busy_threads = 0;
  uint64_t queued_tasks = 0;
  double cpu_seconds = 0;
  uint64_t resident_bytes = 0;
  uint64_t memory_limit_bytes = 0;
};

// This process's, with the sessions and values of `server`.
ProcessStatus ReadProcessStatus(const Server::Stats& server, const EngineOptions& engine);

// `read` is called on a network thread.
Service MakeStatusService(std::function<ProcessStatus()> read);

Pending<ProcessStatus> AskForStatus(const ConnectOptions& options, absl::Time deadline);

}  // namespace muster::internal
