// The rule by which a run on a pool chooses its numerics class.
#pragma once

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "muster/executors/composing/pool_view.h"

namespace muster::internal {

// The class that the pool keeps to, which is chosen here if it has none yet. Nothing if it is too
// early to choose. `waited` is how long the pass has been asking.
//
// The class is this process's own if any worker has that, since the results are then those of a
// local run. Otherwise it is the preferred one among the workers' classes. That choice waits for
// every worker's answer, and for a while for workers that are down, so that it does not depend on
// which of them is quickest.
std::optional<std::string> ChooseNumerics(PoolState& pool, const PoolView& view,
                                          absl::Duration waited);

}  // namespace muster::internal
