#pragma once

#include "muster/rpc/support/transport.h"
#include "muster/service/server.h"

namespace muster::internal {

// Checks the options, loads their certificates, and refuses an address that they leave exposed.
// Then readies the process: raises its limit on descriptors, and starts the first threads of the
// schedulers and the timers that the server will use.
absl::StatusOr<ListenOptions> ToListenOptions(const ServerOptions& options);

// For a service that goes on a server which these options do not configure. Checks them, refuses
// those that would seem to guard it, and starts the same threads.
absl::Status PrepareForAnotherServer(const ServerOptions& options);

}  // namespace muster::internal
