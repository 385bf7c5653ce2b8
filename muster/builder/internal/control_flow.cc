#include "muster/builder/internal/control_flow.h"

#include <algorithm>
#include <set>
#include <utility>

#include "muster/builder/internal/graph_writer.h"
#include "muster/builder/internal/operands.h"

namespace muster::internal {
namespace {

constexpr DType kInt32 = DType::kInt32;

// As the shape of a list's items it means any shape, and as its capacity no limit.
constexpr int kUnconstrained = -1;

Type ListType() { return Type::Tensor(DType::kVariant); }

bool HoldsElements(const Wire& wire) {
  return wire.type.is_tensor() && ElementSize(wire.type.dtype()) > 0;
}

// Adds to the body's tape the outputs that its results need, and that cannot be computed again.
void SaveWhatCannotRunAgain(Subgraph& body) {
  std::set<const Operation*> own;
  for (const OperationPtr& step : body.steps) own.insert(step.get());
  const auto is_outside = [&](const Wire& wire) { return !own.contains(wire.source.get()); };
  for (const OperationPtr& step : FindAncestry(body.results, {}, is_outside).operations) {
    if (CanRunAgain(*step)) continue;
    for (const Wire& output : AllOutputs(step)) {
      if (HoldsElements(output) || IsOnTape(output)) body.saved.push_back(output);
    }
  }
}

std::shared_ptr<const ControlFlow> MakeRunOnce(ControlFlow::Kind kind,
                                               std::vector<Subgraph> bodies) {
  ControlFlow control{.kind = kind, .bodies = std::move(bodies)};
  for (Subgraph& body : control.bodies) {
    SaveWhatCannotRunAgain(body);
    body.first_saved_output = body.results.size() + control.tape.size();
    for (const Wire& wire : body.saved) control.tape.push_back(wire.type);
  }
  return std::make_shared<const ControlFlow>(std::move(control));
}

// The bodies were closed long ago, so what extends them cannot go through AddOperation.
OperationPtr Detached(OperationSpec spec) {
  return std::make_shared<const Operation>(std::move(spec), Operation::kAnyBody);
}

Wire DetachedWire(OperationSpec spec) { return AllOutputs(Detached(std::move(spec)))[0]; }

Wire ConstantWire(const Tensor& value) {
  return DetachedWire({.op = "Const",
                       .attrs = {{"dtype", value.dtype()}, {"value", value}},
                       .result = Type::Tensor(value.dtype(), value.shape())});
}

Wire EmptyList(DType dtype) {
  const Wire unconstrained = ConstantWire(Tensor::Scalar(kUnconstrained));
  return DetachedWire({.op = "EmptyTensorList",
                       .attrs = {{"element_dtype", dtype}, {"shape_type", kInt32}},
                       .inputs = {unconstrained, unconstrained},
                       .result = ListType()});
}

// What a branch gives for another branch's part of the tape. Nothing reads it.
absl::StatusOr<Wire> Filler(const Type& type) {
  if (type == ListType()) return EmptyList(kInt32);
  MUSTER_ASSIGN_OR_RETURN(const Tensor zero, Tensor::Zeros(type.dtype(), {}));
  return ConstantWire(zero);
}

absl::StatusOr<OperationSpec> BranchesWithTape(const Operation& operation) {
  const ControlFlow& control = *operation.control;
  OperationSpec spec{.op = operation.op, .attrs = operation.attrs};
  std::vector<FunctionName> names;
  std::vector<Wire> outputs;
  for (const Subgraph& branch : control.bodies) {
    outputs = branch.results;
    for (const Type& type : control.tape) {
      MUSTER_ASSIGN_OR_RETURN(outputs.emplace_back(), Filler(type));
    }
    std::ranges::copy(branch.saved, outputs.begin() + branch.first_saved_output);
    MUSTER_ASSIGN_OR_RETURN(names.emplace_back(), WriteFunction(branch.parameters, outputs,
                                                                branch.effects, spec.library));
  }
  spec.attrs["Tout"] = DTypesAttr(outputs);
  spec.attrs.erase("output_shapes");
  if (spec.attrs.contains("branches")) {
    spec.attrs["branches"] = names;
  } else {
    spec.attrs["then_branch"] = names.front();
    spec.attrs["else_branch"] = names.back();
  }
  return spec;
}

absl::StatusOr<OperationSpec> CallOf(std::span<const Wire> parameters,
                                     std::span<const Wire> results,
                                     std::span<const OperationPtr> effects, Purity purity) {
  OperationSpec spec{.op = purity == Purity::kPure ? "PartitionedCall" : "StatefulPartitionedCall",
                     .attrs = {{"Tin", DTypesAttr(parameters)}, {"Tout", DTypesAttr(results)}}};
  MUSTER_ASSIGN_OR_RETURN(spec.attrs["f"],
                          WriteFunction(parameters, results, effects, spec.library));
  return spec;
}

// The tape needs further inputs to start from, so the loop goes into a function that makes those.
absl::StatusOr<OperationSpec> LoopWithTape(const Operation& operation) {
  const Subgraph& step = operation.control->bodies[0];
  const Subgraph& condition = operation.control->bodies[1];
  const std::vector<Wire> tape =
      AllOutputs(Detached({.result = Type::Tuple(operation.control->tape)}));
  std::vector<Wire> first_tape = {ConstantWire(Tensor::Scalar(0))};
  std::vector<Wire> next_tape = {DetachedWire({.op = "AddV2",
                                               .attrs = {{"T", kInt32}},
                                               .inputs = {tape[0], ConstantWire(Tensor::Scalar(1))},
                                               .result = tape[0].type})};
  for (const Wire& saved : step.saved) {
    first_tape.push_back(EmptyList(saved.type.dtype()));
    next_tape.push_back(DetachedWire({.op = "TensorListPushBack",
                                      .attrs = {{"element_dtype", saved.type.dtype()}},
                                      .inputs = {tape[next_tape.size()], saved},
                                      .result = ListType()}));
  }

  const std::vector<Wire> parameters = AllOutputs(Detached({.result = operation.result}));
  OperationSpec loop{
      .op = operation.op, .inputs = Joined(parameters, first_tape), .purity = operation.purity};
  loop.result = TupleOfWires(loop.inputs).type();
  loop.attrs = {{"T", DTypesAttr(loop.inputs)}, {"output_shapes", ShapesAttr(loop.inputs)}};
  MUSTER_ASSIGN_OR_RETURN(loop.attrs["cond"],
                          WriteFunction(Joined(condition.parameters, tape), condition.results,
                                        condition.effects, loop.library));
  MUSTER_ASSIGN_OR_RETURN(loop.attrs["body"], WriteFunction(Joined(step.parameters, tape),
                                                            Joined(step.results, next_tape),
                                                            step.effects, loop.library));
  const OperationPtr written = Detached(std::move(loop));
  std::vector<OperationPtr> effects;
  if (operation.purity == Purity::kEffect) effects.push_back(written);
  return CallOf(parameters, AllOutputs(written), effects, operation.purity);
}

}  // namespace

Subgraph::Subgraph(const TracedBody& body, std::span<const Wire> captures)
    : parameters(Joined(body.parameter_wires(), captures)),
      steps(body.steps),
      results(WiresOf(body.result)),
      effects(body.effects) {
  std::erase_if(steps, [](const OperationPtr& step) { return step->body == Operation::kAnyBody; });
}

std::shared_ptr<const ControlFlow> MakeBranches(std::vector<Subgraph> branches) {
  return MakeRunOnce(ControlFlow::Kind::kBranch, std::move(branches));
}

std::shared_ptr<const ControlFlow> MakeCall(Subgraph function) {
  return MakeRunOnce(ControlFlow::Kind::kCall, {std::move(function)});
}

std::shared_ptr<const ControlFlow> MakeLoop(Subgraph step, Subgraph condition, size_t num_states) {
  for (const Wire& state : std::span(step.parameters).first(num_states)) {
    if (HoldsElements(state)) step.saved.push_back(state);
  }
  SaveWhatCannotRunAgain(step);
  step.first_saved_output = step.results.size() + 1;
  std::vector<Type> tape(1 + step.saved.size(), ListType());
  tape[0] = Type::Tensor(kInt32);
  return std::make_shared<const ControlFlow>(
      ControlFlow{.kind = ControlFlow::Kind::kLoop,
                  .bodies = {std::move(step), std::move(condition)},
                  .tape = std::move(tape),
                  .num_states = num_states});
}

std::vector<Wire> AllOutputs(const OperationPtr& operation) {
  std::vector<Wire> outputs;
  const auto add = [&](const Type& type) {
    outputs.push_back({operation, static_cast<int>(outputs.size()), type});
  };
  std::ranges::for_each(operation->result.Leaves(), add);
  if (operation->control) std::ranges::for_each(operation->control->tape, add);
  return outputs;
}

bool IsOnTape(const Wire& wire) {
  const ControlFlow* const control = wire.source->control.get();
  return control != nullptr && wire.index >= std::ssize(control->bodies[0].results);
}

bool CanRunAgain(const Operation& step) {
  return step.purity == Purity::kPure && std::ranges::all_of(step.inputs, HoldsElements);
}

absl::StatusOr<OperationSpec> WithTape(const Operation& operation) {
  if (operation.control->kind == ControlFlow::Kind::kBranch) return BranchesWithTape(operation);
  if (operation.control->kind == ControlFlow::Kind::kLoop) return LoopWithTape(operation);
  const Subgraph& function = operation.control->bodies[0];
  return CallOf(function.parameters, Joined(function.results, function.saved), function.effects,
                operation.purity);
}

Expr ReadFromTape(const Expr& list, const Expr& iteration, const Type& type) {
  return Emit("TensorListGetItem", {list, iteration, kUnconstrained},
              {{"element_dtype", type.dtype()}}, type);
}

}  // namespace muster::internal
