// An optimiser's formulas, as expressions.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/builder/expr.h"
#include "muster/learning/optimizer.h"
#include "muster/learning/round/layout.h"

namespace muster::internal {

// Below, weights and gradients have the structure of the model's weights and the layout's dtype.
// `rates` is a tuple with a scalar of that dtype for each group, and `steps` is the float64 count
// of the steps that are done.
class OptimizerWriter {
 public:
  // Fails as Optimizer::Completed does, and for a name that is neither a weight's nor in `frozen`.
  static absl::StatusOr<OptimizerWriter> Create(const Optimizer& optimizer, const Layout& layout,
                                                std::span<const std::string> frozen);

  const Optimizer& optimizer() const { return optimizer_; }

  // The weights that are in a group.
  const Subset& trained() const { return trained_; }

  // All but the learning rates. Empty for plain SGD on all the weights.
  std::string Describe() const;

  // What the optimiser keeps for each weight, such as its momentum. If `may_skip`, that includes
  // the weight's own count of steps.
  Expr FirstSlots(const Expr& weights, bool may_skip) const;

  // Gives <weights,slots>. `used` is empty, or if the slots may skip has a bool for each weight.
  Expr Step(const Expr& weights, const Expr& gradients, const Expr& slots, const Expr& rates,
            const Expr& steps, std::span<const Expr> used) const;

  // ClientView::rate and ClientView::effective_steps, for all the weights.
  Expr RateOfEach(const Expr& rates) const;
  Expr EffectiveSteps(const Expr& steps) const;

 private:
  Expr Clipped(const Expr& gradients) const;

  Optimizer optimizer_;
  Type weights_;
  DType dtype_ = DType::kFloat32;
  std::vector<std::optional<int>> group_of_;  // For each weight.
  Subset trained_;
};

}  // namespace muster::internal
