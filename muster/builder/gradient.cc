#include "muster/builder/gradient.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "muster/builder/array.h"
#include "muster/builder/internal/gradient_rules.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/internal/recomputation.h"

namespace muster {
namespace {

using internal::Operation;
using internal::OperationPtr;
using internal::Wire;

bool CarriesGradient(const Type& type) {
  return !type.is_tensor() || !(IsInteger(type.dtype()) || type.dtype() == DType::kBool ||
                                type.dtype() == DType::kString);
}

class Backpropagation {
 public:
  Backpropagation(const Wire& y, std::span<const Wire> sources)
      : steps_(internal::FindAncestry({&y, 1}, {}, [](const Wire&) { return false; }).operations) {
    for (const Wire& source : sources) sources_.insert(source.key());
    for (const OperationPtr& step : steps_) {
      const auto varies = [&](const Wire& input) { return Varies(input); };
      if (step->op != "StopGradient" && std::ranges::any_of(step->inputs, varies)) {
        varying_.insert(step.get());
      }
    }
    Accumulate(y, Constant(1, y.type.dtype()));
  }

  absl::Status Run() {
    for (const OperationPtr& step : steps_ | std::views::reverse) {
      if (varying_.contains(step.get())) MUSTER_RETURN_IF_ERROR(PassBack(step));
    }
    return absl::OkStatus();
  }

  Expr GradientOf(const Expr& source) const {
    const auto found = gradients_.find(internal::ExprState::Of(source).wire.key());
    return found == gradients_.end() ? ZerosLike(source) : found->second;
  }

 private:
  bool Varies(const Wire& wire) const {
    return sources_.contains(wire.key()) ||
           (varying_.contains(wire.source.get()) && CarriesGradient(wire.type));
  }

  void Accumulate(const Wire& wire, const Expr& gradient) {
    const auto [entry, first] = gradients_.emplace(wire.key(), gradient);
    entry->second = internal::Retype(first ? gradient : entry->second + gradient, wire.type);
  }

  absl::Status PassBack(const OperationPtr& step) {
    const auto begin = gradients_.lower_bound({step.get(), 0});
    const auto end = gradients_.upper_bound({step.get(), std::numeric_limits<int>::max()});
    if (begin == end) return absl::OkStatus();
    // The rules are for an op's first output.
    const internal::GradientRule rule = internal::FindGradientRule(*step);
    if (rule == nullptr || std::prev(end)->first.second != 0) {
      return Unimplemented("Gradient: ", step->op.empty() ? "a call" : step->op,
                           " has no gradient");
    }
    internal::Backward back{.operation = step, .gradient = begin->second};
    for (const Wire& input : step->inputs) back.inputs.push_back(internal::FromWire(input));
    for (; back.index < step->inputs.size(); ++back.index) {
      if (!Varies(step->inputs[back.index])) continue;
      const Expr gradient = rule(back);
      MUSTER_RETURN_IF_ERROR(gradient.status());
      Accumulate(step->inputs[back.index], gradient);
    }
    return absl::OkStatus();
  }

  std::vector<OperationPtr> steps_;
  std::set<Wire::Key> sources_;
  std::set<const Operation*> varying_;
  std::map<Wire::Key, Expr> gradients_;
};

}  // namespace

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
  MUSTER_RETURN_IF_ERROR(
      internal::RefuseRecomputedSources(internal::ExprState::Of(y).wire, sources));
  Backpropagation backpropagation(internal::ExprState::Of(y).wire, sources);
  MUSTER_RETURN_IF_ERROR(backpropagation.Run());
  return MapLeaves(x, [&](const Expr& leaf) { return backpropagation.GradientOf(leaf); });
}

Expr StopGradient(const Expr& x) {
  return internal::EmitUnary("StopGradient", "StopGradient", x, internal::kAnyDType);
}

}  // namespace muster
