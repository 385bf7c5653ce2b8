// What a worker that does not trust its driver can find out about the parts of a pass.
#pragma once

#include <string_view>

#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// Whether the sink is one of TFF's secure sums.
bool IsSecureSum(const Sink& sink);

// Whether it is that, or a tree whose functions can be proved to take only sums, minima and maxima.
// The sink's kind alone is just its sender's claim.
bool IsAggregate(const Sink& sink);

// Whether the intrinsic computes its result from its argument, and can reach nothing else.
bool IsSelfContainedIntrinsic(std::string_view uri);

}  // namespace muster::internal
