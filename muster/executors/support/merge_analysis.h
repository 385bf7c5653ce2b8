#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "muster/engine/op_table.h"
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
// The proof relies on the standard meaning of ops, so it fails for functions that use one which
// `ops` replaces. The verdicts on the last 1,024 pairs of functions are remembered. Safe on any
// thread.
bool IsMergeSound(const Value& zero, const Value& accumulate, const Value& merge,
                  const OpTable& ops);

// If the merge is sound and only adds, this tells for each tensor of the state, depth first,
// whether it is summed or passed through. Otherwise, as when it takes a minimum, there is no
// result.
std::optional<std::vector<bool>> FindSummedLeaves(const Value& zero, const Value& accumulate,
                                                  const Value& merge, const OpTable& ops);

// (<zero, accumulate, merge> -> bool): IsMergeSound, as an intrinsic of the eager executor, which
// is the one that knows the ops.
inline constexpr std::string_view kIsMergeSoundUri = "muster_is_merge_sound";

}  // namespace muster::internal
