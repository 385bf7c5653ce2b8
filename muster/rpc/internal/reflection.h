#pragma once

#include <vector>

#include "muster/rpc/support/transport.h"

namespace muster::internal {

// gRPC's server reflection, for a port that has these other services.
Service MakeReflectionService(const std::vector<Service>& services);

}  // namespace muster::internal
