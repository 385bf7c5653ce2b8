#pragma once

#include "muster/builder/expr.h"

namespace muster::internal {

// As FederatedMap at the clients, but each client's random key follows from its int64 in `ids`.
Expr MapById(const Expr& members, const Expr& ids, const Body& function);

}  // namespace muster::internal
