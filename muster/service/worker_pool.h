// Pools of worker processes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "muster/executors/pool.h"
#include "muster/service/remote.h"

namespace muster {

// Stacks that run their clients on the workers at these addresses, each "HOST:PORT" or "unix:PATH".
//
// A name with several IP addresses is several workers; its IPv6 ones count only if it has no
// others. It is looked up here, which blocks, and again every two seconds while the pool is in use.
// With TLS, each of its workers must have a certificate for the name.
//
// A worker that cannot be reached is no error until a call has no other. Fails with
// INVALID_ARGUMENT for an empty list, a malformed or repeated address, a bad option, or
// RemoteMode::kTff.
absl::StatusOr<std::shared_ptr<ExecutorFactory>> ConnectWorkerPool(
    const std::vector<std::string>& addresses, const RemoteOptions& remote = {},
    PoolOptions options = {});

}  // namespace muster
