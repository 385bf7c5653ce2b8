#include "muster/executors/composing/numerics_choice.h"

#include <algorithm>
#include <vector>

#include "muster/base/support/log.h"
#include "muster/kernels/numerics.h"

namespace muster::internal {

std::optional<std::string> ChooseNumerics(PoolState& pool, const PoolView& view,
                                          absl::Duration waited) {
  if (std::string kept = pool.numerics(); !kept.empty()) return kept;

  const std::vector<std::string> classes = view.Classes();
  if (std::ranges::count(classes, NumericsClass()) > 0) {
    pool.SetNumericsOnce(NumericsClass());
    return pool.numerics();
  }

  // Patience may be set to hours, for a pool that has no worker at all. This pool has one, and
  // could start, so it waits for the others no longer than a probe takes.
  const absl::Duration longest = std::min(pool.settings().faults.patience, Child::kAnswerTime);
  if (classes.empty() || view.AwaitsAnswers()) return std::nullopt;
  if (view.HasAbsentWorkers() && waited < longest) return std::nullopt;

  const std::string& chosen = *std::ranges::min_element(classes, IsPreferredNumerics);
  if (pool.SetNumericsOnce(chosen)) {
    LogInfo("the run keeps to the numerics class ", chosen, ", since no worker that answers has ",
            NumericsClass(), ", the class of this process");
  }
  return pool.numerics();
}

}  // namespace muster::internal
