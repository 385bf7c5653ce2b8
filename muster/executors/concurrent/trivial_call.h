#pragma once

#include "muster/values/value.h"

namespace muster::internal {

// Whether the call is certain to cost less than waking another thread for it: a few steps of
// arithmetic on small tensors, as in a counter or the last division of a metric.
bool IsTrivialCall(const Value& function, const Value* argument /* may be null */);

}  // namespace muster::internal
