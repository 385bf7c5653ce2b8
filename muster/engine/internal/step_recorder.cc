#include "muster/engine/internal/step_recorder.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "muster/base/support/mix.h"
#include "muster/engine/internal/compiler.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/structural_ops.h"
#include "muster/engine/support/variable.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

// Shape arithmetic gives far less. A larger result, such as a Fill of zeros, stays a node, since
// each of a function's many steps would otherwise hold a copy.
constexpr size_t kLargestFoldedBytes = size_t{4} << 10;

// A tensor of the run that is being watched. It is one of four things: missing, because its branch
// was not taken; the handle of a variable; a constant; or an output of one of the step's nodes.
struct Traced {
  bool missing() const { return !value.valid() && !variable; }

  Tensor value;
  Port port;
  bool constant = false;        // Whether it is the same in every run with this key.
  std::optional<int> variable;  // For a handle: the argument that it is.
};

using TracedList = std::vector<Traced>;

bool CallsFunctions(const FlowNode& node) {
  return std::ranges::any_of(node.attrs, [](const auto& entry) {
    const auto* const list = entry.second.template As<std::vector<Attr>>();
    const Attr& first = list != nullptr && !list->empty() ? list->front() : entry.second;
    return !entry.first.starts_with('_') && first.As<FunctionName>() != nullptr;
  });
}

absl::Status NotStatic(const FlowNode& node, std::string_view reason) {
  return AtNode(Unimplemented("there is no static step, because ", reason), node.op, node.name);
}

class StepRecorder {
 public:
  StepRecorder(GraphLoader& loader, RunContext& run) : loader_(loader), run_(run) {}

  absl::StatusOr<StaticStep> Record(const std::string& function, std::span<const Tensor> values,
                                    std::vector<int> variables) && {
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
    TracedList arguments = current_;
    for (const int index : step_.variables) arguments[index] = {.variable = index};

    MUSTER_ASSIGN_OR_RETURN(TracedList results, TraceFunction(function, arguments));
    for (const int index : step_.variables) results.push_back(current_[index]);
    for (const Traced& result : results) {
      if (result.missing()) return InvalidArgument("a result lies on a branch that was not taken");
      step_.results.push_back(PortOf(ValueOf(result)));
    }
    DropUnusedNodes();
    return std::move(step_);
  }

 private:
  absl::StatusOr<TracedList> TraceFunction(const std::string& name, const TracedList& arguments) {
    MUSTER_ASSIGN_OR_RETURN(FlowGraph graph, loader_.ImportFunction(name));
    if (graph.num_arguments != std::ssize(arguments)) {
      return InvalidArgument("the function ", Quote(name), " takes ", graph.num_arguments,
                             " arguments, but got ", arguments.size());
    }
    MUSTER_RETURN_IF_ERROR(Lower(graph, loader_.ops()));
    MUSTER_RETURN_IF_ERROR(loader_.Simplify(graph));

    std::vector<TracedList> outputs(graph.nodes.size());
    std::vector<bool> skipped(graph.nodes.size());
    const auto read = [&](const std::vector<Port>& ports) {
      TracedList tensors;
      for (const Port& port : ports) tensors.push_back(outputs[port.node][port.output]);
      return tensors;
    };
    const auto require = [&](const std::vector<int>& nodes) {
      for (const int node : nodes)
        std::ranges::for_each(outputs[node], [&](const Traced& output) { Require(output); });
    };
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      MUSTER_RETURN_IF_ERROR(run_.cancel.status());
      const FlowNode& node = graph.nodes[index];
      const TracedList inputs = read(node.inputs);
      const bool follows_skipped =
          std::ranges::any_of(node.after, [&](int other) { return skipped[other]; });
      if (!AcceptsMissingInputs(node.op) &&
          (follows_skipped || std::ranges::any_of(inputs, &Traced::missing))) {
        skipped[index] = true;
      } else if (node.op == kArgumentOp) {
        outputs[index] = {arguments.at(*FindAttr<int64_t>(node, "index"))};
      } else {
        require(node.after);
        MUSTER_ASSIGN_OR_RETURN(outputs[index], TraceNode(node, inputs));
        if (node.op == "Merge") skipped[index] = outputs[index][0].missing();
      }
      outputs[index].resize(node.num_outputs);
    }
    require(graph.effects);
    return read(graph.results);
  }

  absl::StatusOr<TracedList> TraceNode(const FlowNode& node, const TracedList& inputs) {
    if (const Tensor* const value = node.constant()) return TracedList{Constant(*value)};
    if (loader_.ops().IsReplaced(node.op)) return TraceKernel(node, inputs);
    if (IsIdentity(node.op)) return inputs;
    if (node.op == "NoOp" || node.op == "ControlTrigger") return TracedList();
    if (node.op == "Switch" || node.op == "_SwitchN") return TraceSwitch(node, inputs);
    if (node.op == "Merge") return TraceMerge(inputs);
    if (node.op == "If" || node.op == "StatelessIf") return TraceIf(node, inputs);
    if (node.op == kLoopOp || CallsFunctions(node)) return NotStatic(node, "it loops or calls");
    if (!inputs.empty() && inputs[0].variable) return TraceVariableOp(node, inputs);
    return TraceKernel(node, inputs);
  }

  // Conditionals. Only the branch that shapes and constants choose is recorded.

  absl::StatusOr<TracedList> TraceSwitch(const FlowNode& node, const TracedList& inputs) {
    if (!inputs[1].constant) return NotStatic(node, "data chooses a branch");
    // The kernel checks the predicate, and shows which output it chooses.
    MUSTER_ASSIGN_OR_RETURN(const Kernel kernel, loader_.MakeKernel(node));
    const std::vector<Tensor> probe = {Tensor::Scalar(true), inputs[1].value};
    const auto routed = RunKernel(kernel, probe, node.num_outputs, run_);
    MUSTER_RETURN_IF_ERROR(AtNode(routed.status(), node.op, node.name));
    TracedList outputs;
    for (const Tensor& output : *routed) outputs.push_back(output.valid() ? inputs[0] : Traced());
    return outputs;
  }

  static TracedList TraceMerge(const TracedList& inputs) {
    for (int32_t index = 0; index < std::ssize(inputs); ++index) {
      if (!inputs[index].missing()) return {inputs[index], Constant(Tensor::Scalar(index))};
    }
    return TracedList(2);
  }

  absl::StatusOr<TracedList> TraceIf(const FlowNode& node, const TracedList& inputs) {
    const Tensor& condition = inputs[0].value;
    if (!inputs[0].constant) return NotStatic(node, "data chooses a branch");
    if (condition.dtype() != DType::kBool || condition.rank() != 0) {
      return NotStatic(node, "its condition is not a bool scalar");
    }
    // Compiling the branches refuses those that are missing, recurse or nest too deeply.
    MUSTER_RETURN_IF_ERROR(loader_.MakeKernel(node).status());
    const auto* const branch =
        FindAttr<FunctionName>(node, condition.scalar<bool>() ? "then_branch" : "else_branch");
    scope_.push_back(HashOfNodeName(node.name));
    const auto leave = absl::MakeCleanup([&] { scope_.pop_back(); });
    return TraceFunction(branch->name, TracedList(inputs.begin() + 1, inputs.end()));
  }

  // Variables. Reads and plain assignments become edges, and the other common ops become pure ones.
  // The op itself runs first, so that what it would refuse is refused.

  absl::StatusOr<TracedList> TraceVariableOp(const FlowNode& node, const TracedList& inputs) {
    const std::string_view arithmetic = node.op == "AssignAddVariableOp" ? "AddV2" : "Sub";
    const bool accumulates =
        (node.op == "AssignAddVariableOp" || node.op == "AssignSubVariableOp") &&
        !loader_.ops().IsReplaced(arithmetic);
    if (node.op != "ReadVariableOp" && node.op != "AssignVariableOp" && !accumulates) {
      return TraceKernel(node, inputs);
    }
    MUSTER_ASSIGN_OR_RETURN(StaticNode original, Describe(node, inputs));
    MUSTER_RETURN_IF_ERROR(
        RunStaticNode(original, TensorsOf(inputs), node.num_outputs, run_).status());
    const int variable = *inputs[0].variable;
    if (node.op == "ReadVariableOp") return TracedList{current_[variable]};
    if (accumulates) {
      const FlowNode sum{.name = node.name, .op = std::string(arithmetic), .inputs = node.inputs};
      MUSTER_ASSIGN_OR_RETURN(const TracedList total,
                              TraceKernel(sum, {current_[variable], inputs[1]}));
      current_[variable] = total[0];
    } else {
      current_[variable] = inputs[1];
    }
    return TracedList();
  }

  // Any other op.

  absl::StatusOr<TracedList> TraceKernel(const FlowNode& node, const TracedList& inputs) {
    const OpTraits& traits = loader_.ops().TraitsOf(node.op);
    MUSTER_ASSIGN_OR_RETURN(StaticNode recorded, Describe(node, inputs));
    MUSTER_RETURN_IF_ERROR(CheckStatic(node, traits, inputs));
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Tensor> values,
                            RunStaticNode(recorded, TensorsOf(inputs), node.num_outputs, run_));
    if (std::ranges::any_of(values,
                            [](const Tensor& value) { return ElementSize(value.dtype()) == 0; })) {
      return NotStatic(node, "an output is an object, which is more than a dtype and a shape");
    }

    const std::span own_outputs = std::span(values).first(node.num_outputs);
    const auto is_small = [](const Tensor& value) {
      return value.MemorySize() <= kLargestFoldedBytes;
    };
    const bool inputs_constant = std::ranges::all_of(inputs, &Traced::constant);
    const bool follows_from_key =
        traits.pure() ? inputs_constant || traits.reads_only_shapes
                      : traits.effect == OpEffect::kReadOnly && traits.reads_only_shapes;
    TracedList outputs;
    if (follows_from_key && std::ranges::all_of(own_outputs, is_small)) {
      for (const Tensor& value : own_outputs) outputs.push_back(Constant(value));
      return outputs;
    }

    for (const Traced& input : inputs) recorded.inputs.push_back(PortOf(ValueOf(input)));
    recorded.outputs = SpecsOf(values);
    const std::vector<int> variable_inputs = recorded.variable_inputs;
    // An assertion has no output to be needed for. A draw that is left out would not change others.
    const int index = Append(std::move(recorded), /*required=*/traits.effect == OpEffect::kControl);
    for (int output = 0; output < std::ssize(values); ++output) {
      outputs.push_back({.value = values[output], .port = {index, output}});
    }
    if (traits.effect == OpEffect::kStateful) {
      required_[index] = true;
      for (size_t i = 0; i < variable_inputs.size(); ++i) {
        current_[*inputs[variable_inputs[i]].variable] = outputs[node.num_outputs + i];
      }
    }
    outputs.resize(node.num_outputs);
    return outputs;
  }

  // Fails unless the node's outputs have the same specs in every run, and all its state is in view.
  static absl::Status CheckStatic(const FlowNode& node, const OpTraits& traits,
                                  const TracedList& inputs) {
    const auto count = static_cast<int>(inputs.size());
    std::vector<int> variables;
    for (int i = 0; i < count; ++i) {
      if (inputs[i].variable) variables.push_back(*inputs[i].variable);
      if (!inputs[i].constant &&
          (traits.shape_from_data || traits.shape_inputs.Contains(i, count))) {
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

  // The node without its inputs and outputs.
  absl::StatusOr<StaticNode> Describe(const FlowNode& node, const TracedList& inputs) {
    StaticNode described{.name = node.name, .op = node.op, .attrs = node.attrs};
    MUSTER_ASSIGN_OR_RETURN(described.kernel, loader_.MakeKernel(node));
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (inputs[i].variable) described.variable_inputs.push_back(i);
    }
    if (!loader_.ops().TraitsOf(node.op).pure()) {
      described.name_hashes = scope_;
      described.name_hashes.push_back(HashOfNodeName(node.name));
    }
    return described;
  }

  static Traced Constant(const Tensor& value) { return {.value = value, .constant = true}; }

  const Traced& ValueOf(const Traced& tensor) const {
    return tensor.variable ? current_[*tensor.variable] : tensor;
  }

  std::vector<Tensor> TensorsOf(const TracedList& inputs) const {
    std::vector<Tensor> tensors;
    for (const Traced& input : inputs) tensors.push_back(ValueOf(input).value);
    return tensors;
  }

  // A constant gets a node only when the step reads it, so those of shape arithmetic get none.
  Port PortOf(const Traced& tensor) {
    if (!tensor.constant) return tensor.port;
    return {Append({.name = Concat("constant_", step_.nodes.size()),
                    .op = "Const",
                    .attrs = {{"value", tensor.value}},
                    .outputs = {TensorSpec::Of(tensor.value)}},
                   /*required=*/false)};
  }

  int Append(StaticNode node, bool required) {
    step_.nodes.push_back(std::move(node));
    required_.push_back(required);
    return static_cast<int>(step_.nodes.size()) - 1;
  }

  // A node that another waits for may be there only to fail, as CheckNumerics is.
  void Require(const Traced& output) {
    if (output.port.node >= 0) required_[output.port.node] = true;
  }

  // Such as a node of which only the shape was read.
  void DropUnusedNodes() {
    std::vector<bool> used = required_;
    for (const Port& result : step_.results) used[result.node] = true;
    for (size_t index = step_.nodes.size(); index-- > 0;) {
      if (!used[index]) continue;
      for (const Port& input : step_.nodes[index].inputs) used[input.node] = true;
    }
    std::vector<int> new_index(used.size());
    std::vector<StaticNode> kept;
    for (size_t index = 0; index < used.size(); ++index) {
      if (!used[index]) continue;
      new_index[index] = static_cast<int>(kept.size());
      kept.push_back(std::move(step_.nodes[index]));
      for (Port& input : kept.back().inputs) input.node = new_index[input.node];
    }
    for (Port& result : step_.results) result.node = new_index[result.node];
    step_.nodes = std::move(kept);
  }

  GraphLoader& loader_;
  RunContext& run_;
  StaticStep step_;
  std::vector<bool> required_;   // For each node: whether it stays though nothing reads it.
  TracedList current_;           // For each argument that is a variable: its value so far.
  std::vector<uint64_t> scope_;  // The name hashes of the conditionals that are being traced.
};

}  // namespace

absl::StatusOr<StaticStep> RecordStaticStep(GraphLoader& loader, const std::string& function,
                                            std::span<const Tensor> values,
                                            std::vector<int> variables, RunContext& run) {
  return StepRecorder(loader, run).Record(function, values, std::move(variables));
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
