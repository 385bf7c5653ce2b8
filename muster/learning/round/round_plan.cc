#include "muster/learning/round/round_plan.h"

#include <cmath>
#include <utility>

#include "muster/base/status.h"
#include "muster/learning/round/trees.h"

namespace muster::internal {
namespace {

absl::StatusOr<Attack> CompleteAttack(Attack attack, const Type& batch) {
  if (attack.kind == Attack::Kind::kFlipSigns) {
    if (std::isfinite(attack.scale)) return attack;
    return InvalidArgument("the scale of an attack must be finite, not ", attack.scale);
  }
  if (attack.classes < 2) {
    return InvalidArgument("flipping labels needs their number of classes, of at least 2, not ",
                           attack.classes);
  }
  const std::vector<Type> columns = batch.Leaves();
  int column = attack.label_column.value_or(static_cast<int>(columns.size()) - 1);
  while (!attack.label_column && column > 0 && !IsInteger(columns[column].dtype())) --column;
  if (column < 0 || column >= std::ssize(columns) ||
      !(IsInteger(columns[column].dtype()) ||
        (attack.label_column && IsFloating(columns[column].dtype())))) {
    return InvalidArgument("found no column of labels to flip in a batch of ", batch);
  }
  attack.label_column = column;
  return attack;
}

}  // namespace

absl::StatusOr<RoundPlan> RoundPlan::Create(const Computation& step, const Type& parameter,
                                            const TrainerOptions& options) {
  if (options.epochs < 1) {
    return InvalidArgument("the epochs must be at least 1, not ", options.epochs);
  }
  const std::span<const Type> parts = parameter.elements();
  RoundPlan plan{.step = step,
                 .frozen = parts[2],
                 .batch = parts[3],
                 .batch_size = options.batch_size,
                 .epochs = options.epochs,
                 .shuffle = options.shuffle};
  MUSTER_ASSIGN_OR_RETURN(plan.layout, Layout::Create(parts[0], parts[1], options.local));
  MUSTER_ASSIGN_OR_RETURN(plan.optimizer, OptimizerWriter::Create(options.optimizer, plan.layout,
                                                                  LeafNames(plan.frozen)));
  const auto* const built_in = std::get_if<Algorithm>(&options.algorithm);
  MUSTER_ASSIGN_OR_RETURN(plan.hooks, built_in != nullptr
                                          ? built_in->Hooks()
                                          : std::get<AlgorithmHooks>(options.algorithm));
  if (options.attack) {
    MUSTER_ASSIGN_OR_RETURN(plan.attack, CompleteAttack(*options.attack, plan.batch));
  }
  return plan;
}

}  // namespace muster::internal
