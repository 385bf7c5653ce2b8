#include "muster/builder/internal/backpropagation.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "muster/builder/array.h"
#include "muster/builder/internal/control_flow.h"
#include "muster/builder/internal/control_gradients.h"
#include "muster/builder/internal/gradient_rules.h"

namespace muster::internal {
namespace {

bool CarriesGradient(const Type& type) {
  return !type.is_tensor() || !(IsInteger(type.dtype()) || type.dtype() == DType::kBool ||
                                type.dtype() == DType::kString);
}

Positions VaryingOperands(const Operation& step, const WireSet& varying) {
  Positions positions;
  const std::vector<Wire> operands = step.operands();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (varying.contains(operands[i].key())) positions.insert(i);
  }
  return positions;
}

absl::Status NoGradient(const Operation& step) {
  if (step.op == "TensorListGetItem" && !step.raw) {
    return Unimplemented("Gradient: the gradient of a While has no gradient");
  }
  return Unimplemented("Gradient: ", step.op.empty() ? "a call" : step.op, " has no gradient");
}

}  // namespace

WireSet FindVarying(std::span<const OperationPtr> steps, WireSet varying) {
  for (const OperationPtr& step : steps) {
    const Positions operands = VaryingOperands(*step, varying);
    if (operands.empty() || step->op == "StopGradient") continue;
    const Positions outputs = step->control ? VaryingOutputs(*step, operands) : Positions();
    for (const Wire& output : AllOutputs(step)) {
      const bool varies = !step->control || outputs.contains(output.index);
      if (varies && CarriesGradient(output.type)) varying.insert(output.key());
    }
  }
  return varying;
}

void Backpropagation::Accumulate(const Wire& wire, const Expr& gradient) {
  if (!varying_.contains(wire.key())) return;
  const auto [entry, first] = gradients_.emplace(wire.key(), gradient);
  entry->second = Retype(first ? gradient : entry->second + gradient, wire.type);
}

absl::Status Backpropagation::Run(std::span<const OperationPtr> steps) {
  for (const OperationPtr& step : steps | std::views::reverse) {
    MUSTER_RETURN_IF_ERROR(PassBack(step));
  }
  return absl::OkStatus();
}

Expr Backpropagation::GradientOf(const Wire& wire) const {
  const auto found = gradients_.find(wire.key());
  if (found == gradients_.end()) return ZerosLike(ValuesOf({&wire, 1})[0]);
  return Retype(found->second, wire.type);
}

// A closed body's sequences and handles have no value here, and no gradient reads them.
std::vector<Expr> Backpropagation::ValuesOf(std::span<const Wire> wires) const {
  std::vector<Expr> values;
  for (const Wire& wire : wires) {
    if (!values_ || wire.source->body == Operation::kAnyBody) {
      values.push_back(FromWire(wire));
    } else {
      const auto found = values_->find(wire.key());
      values.push_back(found == values_->end() ? Expr() : Retype(found->second, wire.type));
    }
  }
  return values;
}

absl::Status Backpropagation::PassBack(const OperationPtr& step) {
  const auto begin = gradients_.lower_bound({step.get(), 0});
  const auto end = gradients_.upper_bound({step.get(), std::numeric_limits<int>::max()});
  // An output may have a gradient just because it is one of the sources.
  if (begin == end || step->op == "StopGradient" || VaryingOperands(*step, varying_).empty()) {
    return absl::OkStatus();
  }
  if (step->control) return PassThroughBodies(step);
  // The rules are for an op's first output.
  if (std::prev(end)->first.second != 0) return NoGradient(*step);
  return PassThroughRule(step, begin->second);
}

absl::Status Backpropagation::PassThroughRule(const OperationPtr& step, const Expr& gradient) {
  const GradientRule rule = FindGradientRule(*step);
  if (rule == nullptr) return NoGradient(*step);
  Backward back{
      .operation = step, .inputs = ValuesOf(step->inputs), .outputs = ValuesOf(AllOutputs(step))};
  // A loop that read the output may have known less of its shape.
  back.gradient = Retype(gradient, back.y().type());
  for (const size_t index : VaryingOperands(*step, varying_)) {
    back.index = index;
    const Expr passed = rule(back);
    MUSTER_RETURN_IF_ERROR(passed.status());
    Accumulate(step->inputs[index], passed);
  }
  return absl::OkStatus();
}

absl::Status Backpropagation::PassThroughBodies(const OperationPtr& step) {
  const std::vector<Wire> operands = step->operands();
  const std::vector<Wire> outputs = AllOutputs(step);
  ControlBackward back{.operation = *step,
                       .operands = ValuesOf(operands),
                       .outputs = ValuesOf(outputs),
                       .varying = VaryingOperands(*step, varying_)};
  for (const Wire& output : outputs) {
    const auto found = gradients_.find(output.key());
    if (found != gradients_.end()) back.gradients.emplace(output.index, found->second);
  }
  MUSTER_ASSIGN_OR_RETURN(const GradientsByPosition passed, ControlGradients(back));
  for (const auto& [index, gradient] : passed) Accumulate(operands[index], gradient);
  return absl::OkStatus();
}

}  // namespace muster::internal
