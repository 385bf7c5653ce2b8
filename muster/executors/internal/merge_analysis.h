#pragma once

#include "muster/values/value.h"

namespace muster::internal {

// Whether folding parts of the cohort from `zero`, and merging the results, gives what one fold in
// client order gives, but for rounding. TFF's worker never calls `merge`, so programs exist whose
// merge or zero is careless, and only a proof will do:
//
// Each leaf of the state is passed through, or else is combined by add, min, max or scatter-add
// with a term that reads no combined leaf. `merge` combines it in the same way, and a summed leaf
// starts at zero.
//
// The verdicts on the last 1,024 pairs of functions are remembered. Safe on any thread.
bool IsMergeSound(const Value& zero, const Value& accumulate, const Value& merge);

}  // namespace muster::internal
