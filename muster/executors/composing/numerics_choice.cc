#include "muster/executors/composing/numerics_choice.h"

#include <algorithm>
#include <vector>

#include "muster/base/support/log.h"
#include "muster/kernels/numerics.h"

namespace muster::internal {

std::optional<std::string> ChooseNumerics(Roster& roster, const PoolView& view,
                                          absl::Duration waited) {
  if (std::string kept = roster.numerics(); !kept.empty()) return kept;

  const std::vector<std::string> classes = view.Classes();
  if (std::ranges::count(classes, NumericsClass()) > 0) {
    roster.KeepTo(NumericsClass());
    return roster.numerics();
  }

  // Patience may be hours, which suits a pool with no worker but not one that could start.
  const absl::Duration longest = std::min(roster.composition().faults.patience, Child::kAnswerTime);
  if (classes.empty() || view.AwaitsAnswers()) return std::nullopt;
  if (view.HasAbsentWorkers() && waited < longest) return std::nullopt;

  const std::string& chosen = *std::ranges::min_element(classes, IsPreferredNumerics);
  if (roster.KeepTo(chosen)) {
    LogInfo("the run keeps to the numerics class ", chosen, ", since no worker that answers has ",
            NumericsClass(), ", the class of this process");
  }
  return roster.numerics();
}

}  // namespace muster::internal
