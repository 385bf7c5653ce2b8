// Serves executors to other processes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "muster/executors/factory.h"
#include "muster/service/tls.h"

namespace muster {

// A gRPC service of a function server or of a cluster's worker. Give it to one server: a Server, or
// one of your own (muster/service/grpc.h).
class RpcService;

struct ServerOptions {
  // "HOST:PORT" or "unix:PATH". Port 0 takes any free one. "localhost" listens on both loopback
  // addresses if it is given a port, and otherwise on 127.0.0.1. "0.0.0.0" is every IPv4 address,
  // and "[::]" every address of both families.
  std::string address = "localhost:0";

  // An address that other machines can reach needs mutual TLS, or else `insecure`. An admitted
  // driver may spend the server's CPU and memory, and read what its executors can read.
  std::optional<TlsOptions> tls;
  bool insecure = false;

  // Whether a server that has neither refuses this machine's other users, with PERMISSION_DENIED.
  // If it is not set, a Server does, since it cannot tell what files its executors read. A function
  // server does if `engine` has a data root.
  std::optional<bool> own_user_only;

  // With a seed, the nth call that comes without a random key gets RandomKey::FromSeed(seed, n).
  std::optional<uint64_t> seed;

  // The longest that a session outlives its driver's last request.
  absl::Duration lease = absl::Seconds(60);

  // A connection with a call in progress is pinged after this much silence, and is dropped if the
  // answer takes as long again. Any connection is dropped once the other machine has been silent,
  // or has taken none of what is sent to it, for 90 times as long. Being idle never ends one.
  absl::Duration keepalive = absl::Seconds(20);

  // Beyond each of these limits a request fails with RESOURCE_EXHAUSTED.
  size_t max_sessions = 1024;
  size_t max_values_per_session = size_t{1} << 20;
  size_t max_bytes_per_session = size_t{256} << 30;  // Of live values, as they were sent.
  size_t max_calls = 100'000;  // In flight on the server, and Computes on any one stream.
  size_t max_value_bytes = size_t{64} << 30;
  // Muster's own drivers send no message above 1 MiB. TFF's client sends a value as one message.
  int max_message_bytes = std::numeric_limits<int>::max();

  // TFF's client renews no lease. Beyond this many of its sessions, the longest idle one ends.
  size_t max_tff_sessions = 128;

  // TFF 0.88 and later read a sequence as a list of its elements, and earlier versions as a graph.
  // A client that has sent none gets both, as far as a list is cheap. With this it gets a list.
  bool tff_sequence_lists = false;

  // Lists those elements.
  EngineOptions engine;

  // The memory kept so that a computation which is sent again is not parsed again.
  size_t computation_cache_bytes = size_t{64} << 20;
};

// Serves muster.v1.ExecutorService, TFF's ExecutorGroup, gRPC's health checks and its reflection,
// all on one address. An executor of your own may block: it is never called on a network thread.
// All methods are safe on any thread.
class Server {
 public:
  struct Stats {
    size_t sessions = 0;
    size_t references = 0;
    // The size of the live values that were sent.
    size_t value_bytes = 0;
    // The size of the values whose chunks are still arriving.
    size_t transfer_bytes = 0;
  };

  // Each session gets its executor from the factory. Fails with INVALID_ARGUMENT for a bad option,
  // with UNAVAILABLE if it cannot listen, and with RESOURCE_EXHAUSTED if the process may have too
  // few descriptors or threads. It raises the process's soft limit on descriptors to the hard one.
  // It also serves the `further` services, on the same address.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      std::shared_ptr<ExecutorFactory> factory, const ServerOptions& options = {},
      std::vector<std::shared_ptr<RpcService>> further = {});

  // All sessions share the executor, whatever cardinalities they ask for.
  static absl::StatusOr<std::unique_ptr<Server>> Start(std::shared_ptr<Executor> executor,
                                                       const ServerOptions& options = {});

  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // Stops listening, fails the calls in progress with UNAVAILABLE and cancels their work. It waits
  // for the network threads, but not for the executors.
  ~Server();

  // Where drivers reach it, with the port that it took.
  const std::string& address() const;

  Stats stats() const;

 private:
  struct Parts;
  explicit Server(std::unique_ptr<Parts> parts);
  std::unique_ptr<Parts> parts_;
};

}  // namespace muster
