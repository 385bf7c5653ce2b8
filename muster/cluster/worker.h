// Lets a process of your own take part in cluster sessions, as a master and as a task.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "muster/cluster/session.h"
#include "muster/service/server.h"

namespace muster::cluster {

struct WorkerOptions {
  // For ops of your own, set `devices.engine.ops` on the master and on each task that runs them.
  DeviceOptions devices;

  // The cluster of the sessions that bring none, and this worker's place in it.
  ClusterSpec cluster;
  std::string job;
  int task = 0;

  // Whom a session may have this worker dial, besides loopback addresses and the members of
  // `cluster`. Each is HOST, HOST:PORT, a network such as "10.1.0.0/16", "unix:PATH", or "*" for
  // any host. Names are compared as they are written, and are never resolved for this.
  std::vector<std::string> peers;

  // How it dials them. A task that freezes fails its steps within twice the keepalive.
  RemoteOptions dialling = {
      .tls = std::nullopt, .connect_timeout = absl::Seconds(4), .keepalive = absl::Seconds(4)};

  // A session is closed once it has been idle for this long with its driver's connection gone. A
  // partial run is dropped once it has been idle for ten times as long.
  absl::Duration lease = absl::Seconds(60);

  // The most sessions of which it is the master, and again the most in which it is a task.
  size_t max_sessions = 1024;
};

// What a worker holds now.
struct Usage {
  int64_t sessions = 0;  // Of which it is the master.
  int64_t tasks = 0;     // One for each place that it has in a session.
  int64_t steps = 0;     // Of which it runs or awaits a part.
  int64_t partial_runs = 0;
  int64_t calls = 0;  // Of functions, from other devices.

  friend bool operator==(const Usage&, const Usage&) = default;
};

// Asks the worker at `address`. Blocks.
absl::StatusOr<Usage> GetUsage(const std::string& address, const RemoteOptions& remote = {});

// A worker that serves what `muster worker` does: cluster sessions, and local executors with the
// same engine. It listens on `server.address`, whatever its address in `options.cluster` is.
// Destroying the server closes its sessions. Fails as MakeWorkerService and Server::Start do.
absl::StatusOr<std::unique_ptr<Server>> StartWorker(const WorkerOptions& options,
                                                    const ServerOptions& server = {});

// Only its tensorflow.MasterService and muster.v1.ClusterService, for Server::Start or for a gRPC
// server of your own. Fails with INVALID_ARGUMENT for a bad option.
absl::StatusOr<std::shared_ptr<RpcService>> MakeWorkerService(const WorkerOptions& options);

}  // namespace muster::cluster
