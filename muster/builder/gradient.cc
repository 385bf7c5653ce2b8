#include "muster/builder/gradient.h"

#include "muster/builder/internal/backpropagation.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/internal/recomputation.h"

namespace muster {

using internal::Wire;

Expr Gradient(const Expr& y, const Expr& x) {
  MUSTER_RETURN_IF_ERROR(y.status());
  MUSTER_RETURN_IF_ERROR(x.status());
  MUSTER_RETURN_IF_ERROR(internal::CheckLeaves("Gradient", x.type(), internal::kFloatingDType));
  if (!IsFloating(y.dtype()) || y.shape() != PartialShape()) {
    return InvalidArgument("Gradient: cannot differentiate ", y.type(), " with respect to ",
                           x.type(), ": it is no floating-point scalar; see Sum and Mean");
  }
  for (const Expr& leaf : internal::LeavesOf(x)) {
    if (internal::ExprState::Of(leaf).number)
      return InvalidArgument("Gradient: x is a plain number; see Constant");
  }
  const std::vector<Wire> sources = internal::WiresOf(x);
  const Wire& target = internal::ExprState::Of(y).wire;
  MUSTER_RETURN_IF_ERROR(internal::RefuseRecomputedSources(target, sources));

  const auto never = [](const Wire& /*wire*/) { return false; };
  const std::vector<internal::OperationPtr> steps =
      internal::FindAncestry({&target, 1}, {}, never, internal::Follow::kOperands).operations;
  internal::WireSet varying;
  for (const Wire& source : sources) varying.insert(source.key());
  internal::Backpropagation pass(internal::FindVarying(steps, std::move(varying)));
  pass.Accumulate(target, Constant(1, y.dtype()));
  MUSTER_RETURN_IF_ERROR(pass.Run(steps));
  return MapLeaves(
      x, [&](const Expr& leaf) { return pass.GradientOf(internal::ExprState::Of(leaf).wire); });
}

Expr StopGradient(const Expr& x) {
  return internal::EmitUnary("StopGradient", "StopGradient", x, internal::kAnyDType);
}

}  // namespace muster
