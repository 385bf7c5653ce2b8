// Drives an executor in another process as if it were local.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "muster/executors/factory.h"
#include "muster/serialization/wire.h"
#include "muster/service/tls.h"

namespace muster {

enum class RemoteMode : uint8_t {
  // Requests are pipelined on one stream, so a call and its result cost one round trip.
  kStreaming,
  // One RPC for each request, for proxies that cut long streams.
  kRequestReply,
  // TFF's ExecutorGroup, which its own worker serves. Random keys do not travel, a value must fit
  // in 2 GiB, and that worker neither stops cancelled work nor answers frequent pings: keepalive is
  // at least five minutes.
  kTff,
};

struct RemoteOptions {
  RemoteMode mode = RemoteMode::kStreaming;

  std::optional<TlsOptions> tls;

  // How long an address that does not answer takes to fail. One that refuses fails at once.
  absl::Duration connect_timeout = absl::Milliseconds(1500);

  // The worker is pinged after this much silence, and is given up if the answer takes as long
  // again. So a frozen worker fails a call within twice this time.
  absl::Duration keepalive = absl::Seconds(10);

  // For RemoteMode::kTff: what the worker's version of TFF reads.
  Dialect tff_dialect = Dialect::kTff87;
};

// An executor whose values live in a session with these cardinalities, at the Server or the worker
// at `address`, which is "HOST:PORT" or "unix:PATH". It connects when first used, so this neither
// waits nor fails for a dead address; it fails with INVALID_ARGUMENT for a bad address or option.
//
// If the worker cannot be reached or the session is lost, the session's values fail with
// UNAVAILABLE, naming the address, and the next new value opens a new session. Results arrive on a
// network thread, so what follows them must not block.
absl::StatusOr<std::shared_ptr<Executor>> MakeRemoteExecutor(
    const std::string& address, const RemoteOptions& options = {},
    const Cardinalities& cardinalities = {});

// Makes such an executor for each cardinalities, as MakeExecutorFactory does.
absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeRemoteExecutorFactory(
    const std::string& address, const RemoteOptions& options = {});

}  // namespace muster
