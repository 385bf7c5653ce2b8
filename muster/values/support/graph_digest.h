#pragma once

#include "muster/base/digest.h"
#include "muster/values/graph.h"

namespace muster::internal {

void AddToDigest(const Attrs& attrs, Digester& digester);
void AddToDigest(const GraphFunction& function, Digester& digester);

}  // namespace muster::internal
