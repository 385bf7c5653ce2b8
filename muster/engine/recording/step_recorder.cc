// Records a static step, by following the control flow of one run.
#include <algorithm>
#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "muster/engine/internal/compiler.h"
#include "muster/engine/internal/raised_loop.h"
#include "muster/engine/recording/step_writer.h"
#include "muster/engine/recording/traced_lists.h"
#include "muster/engine/recording/traced_unique.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/structural_ops.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

bool CallsFunctions(const FlowNode& node) {
  return std::ranges::any_of(node.attrs, [](const auto& entry) {
    const auto* const list = entry.second.template As<std::vector<Attr>>();
    const Attr& first = list != nullptr && !list->empty() ? list->front() : entry.second;
    return !entry.first.starts_with('_') && first.As<FunctionName>() != nullptr;
  });
}

absl::StatusOr<bool> ReadCondition(const FlowNode& node, const Traced& condition) {
  if (condition.value.dtype() != DType::kBool || condition.value.rank() != 0) {
    return NotStatic(node, "its condition is not a bool scalar");
  }
  return condition.value.scalar<bool>();
}

bool IsKnown(const Traced& tensor) { return tensor.constant && !tensor.from_unique; }

bool AreSame(const Traced& a, const Traced& b) {
  if (a.from_unique != b.from_unique) return false;
  if (a.constant && b.constant) return a.value == b.value;
  return a.constant == b.constant && a.port == b.port && a.variable == b.variable &&
         a.items == b.items;
}

// Follows a function's control flow, and gives the ops that it meets to a StepWriter.
class StepRecorder {
 public:
  StepRecorder(GraphLoader& loader, RunContext& run, StepWriter& writer)
      : loader_(loader), run_(run), writer_(writer) {}

  absl::StatusOr<TracedList> TraceFunction(const std::string& name, const TracedList& arguments) {
    if (!functions_.contains(name)) {
      MUSTER_ASSIGN_OR_RETURN(FlowGraph graph, loader_.ImportFunction(name));
      MUSTER_RETURN_IF_ERROR(Lower(graph, loader_.ops()));
      MUSTER_RETURN_IF_ERROR(loader_.Simplify(graph));
      functions_.emplace(name, std::move(graph));
    }
    return TraceGraph(functions_.at(name), arguments);
  }

  absl::StatusOr<TracedList> TraceGraph(const FlowGraph& graph, const TracedList& arguments) {
    if (graph.num_arguments != std::ssize(arguments)) {
      return InvalidArgument("a function of ", graph.num_arguments, " arguments was called with ",
                             arguments.size());
    }
    std::vector<TracedList> outputs(graph.nodes.size());
    std::vector<bool> skipped(graph.nodes.size());
    const auto read = [&](const std::vector<Port>& ports) {
      TracedList tensors;
      for (const Port& port : ports) tensors.push_back(outputs[port.node][port.output]);
      return tensors;
    };
    const auto require = [&](const std::vector<int>& nodes) {
      for (const int node : nodes) {
        for (const Traced& output : outputs[node]) writer_.Require(output);
      }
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
        skipped[index] = outputs[index][0].missing();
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

 private:
  absl::StatusOr<TracedList> TraceNode(const FlowNode& node, const TracedList& inputs) {
    if (const Tensor* const value = node.constant()) return TracedList{Traced::Constant(*value)};
    if (loader_.ops().IsReplaced(node.op)) return writer_.Add(node, inputs);
    if (IsIdentity(node.op)) return inputs;
    if (node.op == "NoOp" || node.op == "ControlTrigger") return TracedList();
    if (node.op == "Switch" || node.op == "_SwitchN") return TraceSwitch(node, inputs);
    if (node.op == "Merge") return TraceMerge(inputs);
    if (node.op == kLoopOp || CallsFunctions(node)) return TraceNested(node, inputs);
    if (InvolvesUnique(node, inputs)) return TraceWithUnique(writer_, loader_.ops(), node, inputs);
    if (IsListOp(node, inputs)) return TraceListOp(writer_, node, inputs);
    return writer_.Add(node, inputs);
  }

  absl::StatusOr<TracedList> TraceNested(const FlowNode& node, const TracedList& inputs) {
    // Compiling the functions refuses those that are missing, recurse or nest too deeply.
    MUSTER_RETURN_IF_ERROR(loader_.MakeKernel(node).status());
    const auto leave =
        absl::MakeCleanup([this, outer = writer_.scope()] { writer_.scope() = outer; });
    writer_.scope().name_hashes.push_back(HashOfNodeName(node.name));
    if (node.op == "If" || node.op == "StatelessIf") return TraceIf(node, inputs);
    if (node.op == "Case" || node.op == "StatelessCase") return TraceCase(node, inputs);
    if (node.op == "While" || node.op == "StatelessWhile") return TraceWhile(node, inputs);
    if (node.op == kLoopOp) return TraceRaisedLoop(node, inputs);
    return NotStatic(node, "it calls a function");
  }

  absl::StatusOr<TracedList> TraceCall(const FlowNode& node, std::string_view attr,
                                       const TracedList& arguments, size_t num_results) {
    return TraceCall(*FindAttr<FunctionName>(node, attr), arguments, num_results);
  }

  absl::StatusOr<TracedList> TraceCall(const FunctionName& function, const TracedList& arguments,
                                       size_t num_results) {
    MUSTER_ASSIGN_OR_RETURN(TracedList results, TraceFunction(function.name, arguments));
    if (results.size() != num_results || std::ranges::any_of(results, &Traced::missing)) {
      return InvalidArgument("the function ", Quote(function.name), " does not give the ",
                             num_results, " results that its caller takes");
    }
    return results;
  }

  // Conditionals. If shapes and constants choose the branch, only that one is recorded.

  absl::StatusOr<TracedList> TraceSwitch(const FlowNode& node, const TracedList& inputs) {
    if (!IsKnown(inputs[1])) return NotStatic(node, "data chooses a branch");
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
      if (!inputs[index].missing()) return {inputs[index], Traced::Constant(Tensor::Scalar(index))};
    }
    return TracedList(2);
  }

  absl::StatusOr<TracedList> TraceCase(const FlowNode& node, const TracedList& inputs) {
    const Tensor& index = inputs[0].value;
    if (!IsKnown(inputs[0])) return NotStatic(node, "data chooses a branch");
    if (index.dtype() != DType::kInt32 || index.rank() != 0) {
      return NotStatic(node, "its index is not an int32 scalar");
    }
    const auto& branches = *FindAttr<std::vector<Attr>>(node, "branches");
    const size_t chosen = std::min<size_t>(index.scalar<int32_t>(), branches.size() - 1);
    return TraceCall(*branches[chosen].As<FunctionName>(), {inputs.begin() + 1, inputs.end()},
                     node.num_outputs);
  }

  // If data chooses, both branches are recorded, each under its guard, and their results and the
  // variables' values are then chosen between.
  absl::StatusOr<TracedList> TraceIf(const FlowNode& node, const TracedList& inputs) {
    const Traced& condition = inputs[0];
    MUSTER_ASSIGN_OR_RETURN(const bool holds, ReadCondition(node, condition));
    const TracedList arguments(inputs.begin() + 1, inputs.end());
    if (condition.constant) {
      return TraceCall(node, holds ? "then_branch" : "else_branch", arguments, node.num_outputs);
    }
    MUSTER_ASSIGN_OR_RETURN(const TracedList fails,
                            writer_.AddPart(node, "LogicalNot", {condition}));
    MUSTER_ASSIGN_OR_RETURN(const TracedList then,
                            TraceGuarded(node, "then_branch", condition, arguments));
    MUSTER_ASSIGN_OR_RETURN(TracedList merged,
                            TraceGuarded(node, "else_branch", fails[0], arguments));
    for (size_t i = 0; i < merged.size(); ++i) {
      if (AreSame(then[i], merged[i])) continue;
      if (then[i].variable || merged[i].variable || then[i].items || merged[i].items ||
          !TensorSpec::Of(then[i].value).Matches(merged[i].value)) {
        return NotStatic(node, "data chooses between results that are not tensors of one shape");
      }
      MUSTER_ASSIGN_OR_RETURN(const TracedList chosen,
                              writer_.AddPart(node, "SelectV2", {condition, then[i], merged[i]}));
      merged[i] = chosen[0];
    }
    writer_.variables().assign(merged.begin() + node.num_outputs, merged.end());
    merged.resize(node.num_outputs);
    return merged;
  }

  // The branch's results, and then the values that it would give to the variables.
  absl::StatusOr<TracedList> TraceGuarded(const FlowNode& node, std::string_view branch,
                                          const Traced& condition, const TracedList& arguments) {
    const std::optional<Traced> outer = writer_.scope().guard;
    const TracedList before = writer_.variables();
    TracedList guard = {condition};
    if (outer) {
      MUSTER_ASSIGN_OR_RETURN(guard, writer_.AddPart(node, "LogicalAnd", {*outer, condition}));
    }
    writer_.scope().guard = guard[0];
    MUSTER_ASSIGN_OR_RETURN(TracedList results,
                            TraceCall(node, branch, arguments, node.num_outputs));
    writer_.scope().guard = outer;
    const TracedList after = std::exchange(writer_.variables(), before);
    results.insert(results.end(), after.begin(), after.end());
    return results;
  }

  // Loops. Each iteration is recorded, so shapes and constants must decide how many there are.

  absl::Status CountIteration(const FlowNode& node) {
    if (++iterations_ <= kMostUnrolledIterations) return absl::OkStatus();
    return NotStatic(
        node, Concat("its loops have more than ", kMostUnrolledIterations, " iterations in all"));
  }

  absl::StatusOr<TracedList> TraceWhile(const FlowNode& node, TracedList state) {
    while (true) {
      MUSTER_ASSIGN_OR_RETURN(const TracedList verdict, TraceCall(node, "cond", state, 1));
      if (!verdict[0].constant) return NotStatic(node, "data decides when the loop ends");
      MUSTER_ASSIGN_OR_RETURN(const bool again, ReadCondition(node, verdict[0]));
      if (!again) return state;
      MUSTER_RETURN_IF_ERROR(CountIteration(node));
      MUSTER_ASSIGN_OR_RETURN(state, TraceCall(node, "body", state, state.size()));
    }
  }

  // It passes tensors around as the kernel of kLoopOp does.
  absl::StatusOr<TracedList> TraceRaisedLoop(const FlowNode& node, const TracedList& inputs) {
    const Loop& loop = *FindAttr<Tensor>(node, "loop")->object<Loop>();
    FlowGraph body = FindAttr<Tensor>(node, "body")->object<LoopBody>()->graph;
    MUSTER_RETURN_IF_ERROR(loader_.Simplify(body));
    TracedList arguments = inputs;
    arguments.resize(body.num_arguments);
    TracedList outputs(node.num_outputs);
    while (true) {
      MUSTER_ASSIGN_OR_RETURN(const TracedList results, TraceGraph(body, arguments));
      for (int i = 0; i < node.num_outputs; ++i) {
        const Traced& exit = results[loop.num_carried + i];
        if (!exit.missing()) outputs[i] = exit;
      }
      const std::span carried = std::span(results).first(loop.num_carried);
      if (std::ranges::all_of(carried, &Traced::missing)) return outputs;
      MUSTER_RETURN_IF_ERROR(CountIteration(node));
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!loop.invariant[i]) arguments[i] = Traced();
      }
      std::ranges::copy(carried, arguments.begin() + std::ssize(inputs));
    }
  }

  GraphLoader& loader_;
  RunContext& run_;
  StepWriter& writer_;
  std::map<std::string, FlowGraph> functions_;  // Lowered and simplified.
  int64_t iterations_ = 0;
};

}  // namespace

absl::StatusOr<StaticStep> RecordStaticStep(GraphLoader& loader, const std::string& function,
                                            std::span<const Tensor> values,
                                            std::vector<int> variables, RunContext& run) {
  StepWriter writer(loader, run, values, std::move(variables));
  MUSTER_ASSIGN_OR_RETURN(
      TracedList results,
      StepRecorder(loader, run, writer).TraceFunction(function, writer.Arguments()));
  return std::move(writer).Finish(std::move(results));
}

absl::StatusOr<StaticStep> RecordStaticStep(GraphLoader& loader, FlowGraph graph,
                                            std::span<const Tensor> values,
                                            std::vector<int> variables, RunContext& run) {
  MUSTER_RETURN_IF_ERROR(loader.Simplify(graph));
  StepWriter writer(loader, run, values, std::move(variables));
  MUSTER_ASSIGN_OR_RETURN(TracedList results,
                          StepRecorder(loader, run, writer).TraceGraph(graph, writer.Arguments()));
  return std::move(writer).Finish(std::move(results));
}

}  // namespace muster::internal
