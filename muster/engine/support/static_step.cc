#include "muster/engine/support/static_step.h"

#include <set>
#include <utility>

#include "muster/base/support/subnormals.h"
#include "muster/base/support/system/memory_limit.h"
#include "muster/engine/recording/step_writer.h"
#include "muster/engine/support/variable.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

absl::StatusOr<std::vector<Tensor>> RunNodes(const StaticStep& step, RunContext& run,
                                             std::span<const Tensor> values) {
  std::vector<std::vector<Tensor>> outputs(step.nodes.size());
  const auto read = [&](const std::vector<Port>& ports) {
    std::vector<Tensor> tensors;
    for (const Port& port : ports) tensors.push_back(outputs[port.node][port.output]);
    return tensors;
  };
  for (size_t index = 0; index < step.nodes.size(); ++index) {
    MUSTER_RETURN_IF_ERROR(run.cancel.status());
    const StaticNode& node = step.nodes[index];
    if (!node.kernel) {
      outputs[index] = {index < values.size() ? values[index] : *FindAttr<Tensor>(node, "value")};
      continue;
    }
    if (node.guard && !outputs[node.guard->node][node.guard->output].scalar<bool>()) {
      for (const TensorSpec& spec : node.outputs) {
        MUSTER_ASSIGN_OR_RETURN(outputs[index].emplace_back(),
                                Tensor::Zeros(spec.dtype, spec.shape));
      }
      continue;
    }
    const auto num_op_outputs = static_cast<int>(node.outputs.size() - node.variable_inputs.size());
    MUSTER_ASSIGN_OR_RETURN(outputs[index],
                            RunStaticNode(node, read(node.inputs), num_op_outputs, run));
    // The constants of later nodes may have come from these shapes.
    if (!AllMatch(node.outputs, outputs[index])) {
      return AtNode(
          FailedPrecondition("an output has another shape than when the step was recorded, so the "
                             "op must declare the trait shape_inputs or shape_from_data"),
          node.op, node.name);
    }
  }
  return read(step.results);
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> StaticStep::Run(RunContext& run,
                                                    std::span<const Tensor> values) const try {
  if (!AllMatch(arguments, values)) {
    return InvalidArgument("the static step is for arguments of other dtypes or shapes");
  }
  const FlushSubnormals flush;
  return UnderMemoryLimit([&] { return RunNodes(*this, run, values); });
} catch (...) {
  return StatusFromCurrentException();
}

absl::StatusOr<std::vector<Tensor>> ValuesOf(std::span<const Tensor> arguments) {
  std::vector<Tensor> values;
  std::set<const Variable*> seen;
  for (const Tensor& argument : arguments) {
    Tensor value = argument;
    if (argument.dtype() == DType::kResource && argument.object<Variable>() != nullptr) {
      MUSTER_ASSIGN_OR_RETURN(const Variable* const variable, InitializedVariable(argument));
      if (!seen.insert(variable).second) {
        return Unimplemented("there is no static step, because two arguments are one variable");
      }
      value = variable->value;
    }
    if (ElementSize(value.dtype()) == 0) {
      return Unimplemented("there is no static step, because argument ", values.size(),
                           " is neither a tensor nor a variable");
    }
    values.push_back(std::move(value));
  }
  return values;
}

StaticSteps::StaticSteps(Engine& engine, Graph graph, std::string function)
    : engine_(engine), graph_(std::move(graph)), function_(std::move(function)) {}

absl::StatusOr<std::shared_ptr<const StaticStep>> StaticSteps::For(
    std::span<const Tensor> arguments, const CancelToken& cancel) try {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Tensor> values, ValuesOf(arguments));
  std::vector<int> variables;
  std::string key;
  for (int index = 0; index < std::ssize(values); ++index) {
    const bool is_variable = arguments[index].dtype() == DType::kResource;
    if (is_variable) variables.push_back(index);
    key += Concat(is_variable ? "variable " : "", values[index].TypeString(), ";");
  }
  if (auto found = steps_.Find(key)) return *std::move(found);

  GraphLoader loader(engine_, graph_);
  RunContext run(engine_, cancel, RandomKey());
  const FlushSubnormals flush;
  const auto record = [&] { return RecordStaticStep(loader, function_, values, variables, run); };
  MUSTER_ASSIGN_OR_RETURN(StaticStep step, UnderMemoryLimit(record));
  return steps_.Insert(key, std::make_shared<const StaticStep>(std::move(step)));
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster::internal
