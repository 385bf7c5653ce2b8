// Lets a Server's process take part in cluster sessions, as a master and as a task.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "muster/cluster/session.h"

namespace muster::internal {
struct Service;
}  // namespace muster::internal

namespace muster::cluster {

struct WorkerOptions {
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

// All methods are safe on any thread.
class Worker {
 public:
  // Fails with INVALID_ARGUMENT for a bad option.
  static absl::StatusOr<std::unique_ptr<Worker>> Create(const WorkerOptions& options);

  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // Closes the sessions of which it is the master. Destroy the server first.
  ~Worker();

  // tensorflow.MasterService and muster.v1.ClusterService, to be given to Server::Start.
  std::vector<muster::internal::Service> services() const;

  Usage usage() const;

 private:
  struct Parts;
  explicit Worker(std::unique_ptr<Parts> parts);
  std::unique_ptr<Parts> parts_;
};

}  // namespace muster::cluster
