#include "muster/engine/recording/step_writer.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "muster/base/support/mix.h"
#include "muster/engine/internal/compiler.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/variable.h"

namespace muster::internal {
namespace {

// Shape arithmetic gives far less. A larger result, such as a Fill of zeros, stays a node, since
// each of a function's many steps would otherwise hold a copy. The exception is a vector with an
// integer for each iteration of a loop, such as the sizes of a recurrent layer's batches.
bool IsSmallEnoughToFold(const Tensor& value) {
  constexpr size_t kLargestFoldedBytes = size_t{4} << 10;
  return value.MemorySize() <= kLargestFoldedBytes ||
         (IsInteger(value.dtype()) && value.rank() == 1 && value.size() <= kMostUnrolledIterations);
}

bool IsObject(const Tensor& value) { return ElementSize(value.dtype()) == 0; }

// Fails unless the node's outputs have the same specs in every run, and all its state is in view.
absl::Status CheckStatic(const FlowNode& node, const OpTraits& traits, const TracedList& inputs) {
  const auto count = static_cast<int>(inputs.size());
  std::vector<int> variables;
  for (int i = 0; i < count; ++i) {
    if (inputs[i].variable) variables.push_back(*inputs[i].variable);
    if (!inputs[i].constant && (traits.shape_from_data || traits.shape_inputs.Contains(i, count))) {
      return NotStatic(node, "data decides the shape of an output");
    }
  }
  std::ranges::sort(variables);
  if (std::ranges::adjacent_find(variables) != variables.end()) {
    return NotStatic(node, "it takes one variable twice");
  }
  const bool uses_state =
      traits.effect == OpEffect::kStateful || traits.effect == OpEffect::kReadOnly;
  if ((uses_state && variables.empty()) || traits.effect == OpEffect::kReadsClock) {
    return NotStatic(node, "it uses state that is not a variable among the arguments");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status NotStatic(const FlowNode& node, std::string_view reason) {
  return AtNode(Unimplemented("there is no static step, because ", reason), node.op, node.name);
}

StepWriter::StepWriter(GraphLoader& loader, RunContext& run, std::span<const Tensor> values,
                       std::vector<int> variables)
    : loader_(loader), run_(run) {
  step_.arguments = SpecsOf(values);
  step_.variables = std::move(variables);
  for (int index = 0; index < std::ssize(values); ++index) {
    const int node = Append({.name = Concat("argument_", index),
                             .op = std::string(kArgumentOp),
                             .attrs = {{"index", index}},
                             .outputs = {step_.arguments[index]}},
                            /*required=*/true);
    current_.push_back({.value = values[index], .port = {node}});
  }
}

TracedList StepWriter::Arguments() const {
  TracedList arguments = current_;
  for (const int index : step_.variables) arguments[index] = {.variable = index};
  return arguments;
}

absl::StatusOr<std::vector<Tensor>> StepWriter::Run(const FlowNode& node,
                                                    const TracedList& inputs) {
  MUSTER_ASSIGN_OR_RETURN(const StaticNode described, Describe(node, inputs));
  return RunDescribed(described, node.num_outputs, inputs);
}

absl::StatusOr<TracedList> StepWriter::Add(const FlowNode& node, const TracedList& inputs) {
  const bool on_variable = !inputs.empty() && inputs[0].variable;
  return on_variable && !loader_.ops().IsReplaced(node.op) ? AddVariableOp(node, inputs)
                                                           : AddKernel(node, inputs);
}

absl::StatusOr<TracedList> StepWriter::AddPart(const FlowNode& origin, std::string_view op,
                                               const TracedList& inputs, int num_outputs) {
  if (loader_.ops().IsReplaced(op)) return NotStatic(origin, Concat(op, " has been replaced"));
  return AddKernel({.name = origin.name,
                    .op = std::string(op),
                    .inputs = std::vector<Port>(inputs.size()),
                    .num_outputs = num_outputs},
                   inputs);
}

// A node that another waits for may be there only to fail, as CheckNumerics is.
void StepWriter::Require(const Traced& output) {
  if (output.port.node >= 0) required_[output.port.node] = true;
}

absl::StatusOr<StaticStep> StepWriter::Finish(TracedList results) && {
  for (const int index : step_.variables) results.push_back(current_[index]);
  for (const Traced& result : results) {
    if (result.missing()) return InvalidArgument("a result lies on a branch that was not taken");
    if (IsObject(ValueOf(result).value)) {
      return Unimplemented("there is no static step, because a result is not a tensor");
    }
    if (result.from_unique) {
      return Unimplemented("there is no static step, because data decides the length of a result, ",
                           "which follows from Unique");
    }
    step_.results.push_back(PortOf(ValueOf(result)));
  }
  DropUnusedNodes();
  return std::move(step_);
}

// Reads and plain assignments become edges, and the other common ops become pure ones. The op
// itself runs first, so that what it would refuse is refused.
absl::StatusOr<TracedList> StepWriter::AddVariableOp(const FlowNode& node,
                                                     const TracedList& inputs) {
  const std::string_view arithmetic = node.op == "AssignAddVariableOp" ? "AddV2" : "Sub";
  const bool accumulates = (node.op == "AssignAddVariableOp" || node.op == "AssignSubVariableOp") &&
                           !loader_.ops().IsReplaced(arithmetic);
  const bool reads = node.op == "ReadVariableOp" || node.op == "VarIsInitializedOp";
  if (!reads && node.op != "AssignVariableOp" && !accumulates) return AddKernel(node, inputs);
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Tensor> values, Run(node, inputs));
  const int variable = *inputs[0].variable;
  if (node.op == "VarIsInitializedOp") return TracedList{Traced::Constant(values[0])};
  if (reads) return TracedList{current_[variable]};
  if (accumulates) {
    MUSTER_ASSIGN_OR_RETURN(const TracedList total,
                            AddPart(node, arithmetic, {current_[variable], inputs[1]}));
    current_[variable] = total[0];
  } else {
    current_[variable] = inputs[1];
  }
  return TracedList();
}

absl::StatusOr<TracedList> StepWriter::AddKernel(const FlowNode& node, const TracedList& inputs) {
  const OpTraits& traits = loader_.ops().TraitsOf(node.op);
  MUSTER_ASSIGN_OR_RETURN(StaticNode recorded, Describe(node, inputs));
  MUSTER_RETURN_IF_ERROR(CheckStatic(node, traits, inputs));
  // The number of a node's draws so far keys its next one.
  if (traits.effect == OpEffect::kRandom && scope_.guard) {
    return NotStatic(node, "data decides whether it draws");
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Tensor> values,
                          RunDescribed(recorded, node.num_outputs, inputs));
  if (std::ranges::any_of(values, IsObject)) {
    return NotStatic(node, "an output is an object, which is more than a dtype and a shape");
  }

  const std::span own_outputs = std::span(values).first(node.num_outputs);
  const bool inputs_constant = std::ranges::all_of(inputs, &Traced::constant);
  const bool follows_from_key =
      traits.pure() ? inputs_constant || traits.reads_only_shapes
                    : traits.effect == OpEffect::kReadOnly && traits.reads_only_shapes;
  TracedList outputs;
  if (follows_from_key && std::ranges::all_of(own_outputs, IsSmallEnoughToFold)) {
    for (const Tensor& value : own_outputs) outputs.push_back(Traced::Constant(value));
    return outputs;
  }

  for (const Traced& input : inputs) {
    if (IsObject(ValueOf(input).value)) return NotStatic(node, "an input is an object");
    recorded.inputs.push_back(PortOf(ValueOf(input)));
  }
  if (scope_.guard) recorded.guard = PortOf(*scope_.guard);
  recorded.outputs = SpecsOf(values);
  const std::vector<int> variable_inputs = recorded.variable_inputs;
  // An assertion has no output to be needed for, and to leave out a draw would change the node's
  // later ones in a loop.
  const bool required = !traits.pure() && traits.effect != OpEffect::kReadOnly;
  const int index = Append(std::move(recorded), required);
  for (int output = 0; output < std::ssize(values); ++output) {
    outputs.push_back({.value = values[output], .port = {index, output}});
  }
  if (traits.effect == OpEffect::kStateful) {
    for (size_t i = 0; i < variable_inputs.size(); ++i) {
      current_[*inputs[variable_inputs[i]].variable] = outputs[node.num_outputs + i];
    }
  }
  outputs.resize(node.num_outputs);
  return outputs;
}

// The node without its inputs and outputs.
absl::StatusOr<StaticNode> StepWriter::Describe(const FlowNode& node, const TracedList& inputs) {
  if (std::ranges::any_of(inputs, [](const Traced& x) { return x.from_unique != nullptr; })) {
    return NotStatic(node, "data decides the length of an input, which follows from Unique");
  }
  StaticNode described{.name = node.name,
                       .op = node.op,
                       .attrs = node.attrs,
                       .replaced = loader_.ops().IsReplaced(node.op)};
  MUSTER_ASSIGN_OR_RETURN(described.kernel, loader_.MakeKernel(node));
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i].variable) described.variable_inputs.push_back(i);
  }
  if (!loader_.ops().TraitsOf(node.op).pure()) {
    described.name_hashes = scope_.name_hashes;
    described.name_hashes.push_back(HashOfNodeName(node.name));
  }
  return described;
}

absl::StatusOr<std::vector<Tensor>> StepWriter::RunDescribed(const StaticNode& node,
                                                             int num_outputs,
                                                             const TracedList& inputs) {
  // A branch that this run does not take is run only to learn the specs of its tensors.
  const bool is_taken = !scope_.guard || scope_.guard->value.scalar<bool>();
  if (!is_taken && num_outputs == 0 && node.variable_inputs.empty()) return std::vector<Tensor>();
  std::vector<Tensor> tensors;
  for (const Traced& input : inputs) tensors.push_back(ValueOf(input).value);
  absl::StatusOr<std::vector<Tensor>> outputs =
      RunStaticNode(node, std::move(tensors), num_outputs, run_);
  if (outputs.ok() || is_taken || run_.cancel.cancelled()) return outputs;
  return Unimplemented("there is no static step, because a branch that data may choose fails: ",
                       outputs.status().message());
}

const Traced& StepWriter::ValueOf(const Traced& tensor) const {
  return tensor.variable ? current_[*tensor.variable] : tensor;
}

// A constant gets a node only when the step reads it, so those of shape arithmetic get none.
Port StepWriter::PortOf(const Traced& tensor) {
  if (!tensor.constant) return tensor.port;
  return {Append({.name = Concat("constant_", step_.nodes.size()),
                  .op = "Const",
                  .attrs = {{"value", tensor.value}},
                  .outputs = {TensorSpec::Of(tensor.value)}},
                 /*required=*/false)};
}

int StepWriter::Append(StaticNode node, bool required) {
  step_.nodes.push_back(std::move(node));
  required_.push_back(required);
  return static_cast<int>(step_.nodes.size()) - 1;
}

// Such as a node of which only the shape was read.
void StepWriter::DropUnusedNodes() {
  const auto for_each_read = [](StaticNode& node, const auto& visit) {
    std::ranges::for_each(node.inputs, visit);
    if (node.guard) visit(*node.guard);
  };
  std::vector<bool> used = required_;
  for (const Port& result : step_.results) used[result.node] = true;
  for (size_t index = step_.nodes.size(); index-- > 0;) {
    if (used[index]) for_each_read(step_.nodes[index], [&](Port& read) { used[read.node] = true; });
  }
  std::vector<int> new_index(used.size());
  std::vector<StaticNode> kept;
  for (size_t index = 0; index < used.size(); ++index) {
    if (!used[index]) continue;
    new_index[index] = static_cast<int>(kept.size());
    kept.push_back(std::move(step_.nodes[index]));
    for_each_read(kept.back(), [&](Port& read) { read.node = new_index[read.node]; });
  }
  for (Port& result : step_.results) result.node = new_index[result.node];
  step_.nodes = std::move(kept);
}

absl::StatusOr<std::vector<Tensor>> RunStaticNode(const StaticNode& node,
                                                  std::vector<Tensor> inputs, int num_op_outputs,
                                                  RunContext& run) {
  // The kernel expects handles, so each value becomes a variable for as long as the kernel runs.
  std::vector<std::shared_ptr<Variable>> variables;
  for (const int input : node.variable_inputs) {
    const auto& variable = variables.emplace_back(std::make_shared<Variable>());
    variable->value = std::move(inputs[input]);
    inputs[input] = Tensor::Resource(variable);
  }
  const auto restore = absl::MakeCleanup([&run, caller = run.node] { run.node = caller; });
  for (const uint64_t hash : node.name_hashes) run.node = Mix(run.node, hash);
  absl::StatusOr<std::vector<Tensor>> outputs =
      RunKernel(node.kernel, inputs, num_op_outputs, run, /*pure=*/node.name_hashes.empty());
  MUSTER_RETURN_IF_ERROR(AtNode(outputs.status(), node.op, node.name));
  for (const auto& variable : variables) outputs->push_back(std::move(variable->value));
  return outputs;
}

}  // namespace muster::internal
