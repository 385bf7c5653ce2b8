#pragma once

#include "muster/service/internal/transport.h"
#include "muster/service/server.h"

namespace muster::internal {

// Checks the options, loads their certificates, and refuses an address that they leave exposed.
absl::StatusOr<ListenOptions> ToListenOptions(const ServerOptions& options);

}  // namespace muster::internal
