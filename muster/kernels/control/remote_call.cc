// Calls a function on a device that is named at run time.
#include <utility>
#include <vector>

#include "muster/engine/support/device.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/plan.h"
#include "muster/engine/support/shared_state.h"
#include "muster/kernels/control/control_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/values/support/sequence_writer.h"

namespace muster::internal {
namespace {

struct RemoteFunction {
  std::shared_ptr<const Plan> plan;  // For a call on this device.
  Graph graph;                       // For one on any other.
  std::vector<DType> result_types;
};

// A graph that calls the node's function, in a normal form that leaves out the rest of its library.
absl::StatusOr<Graph> GraphOfCall(NodeInfo& node) {
  const auto function = node.Get<FunctionName>("f");
  SequenceWriter writer(GraphOf(node).producer());
  std::vector<std::string> arguments;
  for (const DType dtype : node.Get<std::vector<DType>>("Tin", {})) {
    arguments.push_back(writer.Add("_Arg", {}, {{"T", dtype}, {"index", std::ssize(arguments)}}));
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string call,
                          writer.Copy(function.name, std::move(arguments), {}, GraphOf(node)));
  const Graph written = std::move(writer).Finish(call, std::nullopt).graph();
  std::vector<Node> nodes = written.nodes();
  nodes.pop_back();  // A sequence's one result.
  for (int i = 0; i < node.num_outputs(); ++i) {
    nodes.push_back({Concat("result_", i), "_Retval", {Concat(call, ":", i)}, {{"index", i}}});
  }
  if (node.num_outputs() == 0) {
    // A graph runs only what its results need, so the call gets one, which the caller drops.
    nodes.push_back({"done",
                     "Const",
                     {"^" + call},
                     {{"dtype", DType::kBool}, {"value", Tensor::Scalar(true)}}});
    nodes.push_back({"result", "_Retval", {"done"}, {{"index", 0}}});
  }
  return Graph(std::move(nodes), written.functions(), written.producer());
}

// The full name of the target, or nothing if that is the caller's own device.
absl::StatusOr<std::optional<DeviceName>> ResolveTarget(const Tensor& tensor, const Device* own) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(tensor, DType::kString, "the target"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(tensor, 0, "the target"));
  const std::string& text = tensor.scalar<std::string>();
  MUSTER_ASSIGN_OR_RETURN(DeviceName target, DeviceName::Parse(text));
  if (own == nullptr) {
    // Outside a session, this process stands for all of its CPUs.
    const DeviceName here = DeviceName::Cpu("localhost", 0, target.index.value_or(0));
    if (target.Matches(here)) return std::nullopt;
    return InvalidArgument("there is no device ", Quote(text),
                           ": outside a cluster session there are only the CPUs of /job:localhost");
  }
  if (!target.index && !target.Matches(own->name())) target.index = 0;
  target = target.FilledFrom(own->name());
  if (target == own->name()) return std::nullopt;
  return target;
}

absl::StatusOr<std::vector<Tensor>> CallElsewhere(RunContext& run, const DeviceName& target,
                                                  const Graph& function,
                                                  std::vector<Tensor> arguments) {
  const bool held = run.holds_shared;
  HoldSharedState(run, false);
  absl::StatusOr<std::vector<Tensor>> results = Await(
      run.site.device->Call(
          target, {function, std::move(arguments), run.NextRandomKey(), run.depth}, run.cancel),
      run.cancel);
  HoldSharedState(run, held);
  MUSTER_RETURN_IF_ERROR(Annotate(results.status(), "on ", target));
  return results;
}

absl::Status Call(const RemoteFunction& function, KernelContext& context) {
  RunContext& run = RunOf(context);
  MUSTER_ASSIGN_OR_RETURN(const std::optional<DeviceName> target,
                          ResolveTarget(context.input(0), run.site.device));
  std::vector<Tensor> arguments;
  for (int i = 1; i < context.num_inputs(); ++i) arguments.push_back(context.TakeInput(i));
  std::vector<Tensor> results(context.num_outputs());
  if (target) {
    MUSTER_ASSIGN_OR_RETURN(results,
                            CallElsewhere(run, *target, function.graph, std::move(arguments)));
  } else {
    MUSTER_RETURN_IF_ERROR(function.plan->Run(run, arguments, results));
  }
  if (std::ssize(results) < context.num_outputs()) {
    return InvalidArgument("expected ", context.num_outputs(), " results, but got ",
                           results.size());
  }
  for (int i = 0; i < context.num_outputs(); ++i) {
    MUSTER_RETURN_IF_ERROR(
        ExpectDType(results[i], function.result_types[i], "the function's result"));
    context.SetOutput(i, std::move(results[i]));
  }
  return absl::OkStatus();
}

absl::StatusOr<Kernel> LoadRemoteCall(NodeInfo& node) {
  RemoteFunction function;
  function.result_types = node.Get<std::vector<DType>>("Tout", {});
  MUSTER_RETURN_IF_ERROR(node.status());
  MUSTER_ASSIGN_OR_RETURN(function.plan, CompileFunction(node, "f"));
  if (function.plan->num_arguments() != node.num_inputs() - 1 ||
      function.plan->num_results() != node.num_outputs()) {
    return InvalidArgument("a function of ", function.plan->num_arguments(), " arguments and ",
                           function.plan->num_results(), " results is called with ",
                           node.num_inputs() - 1, " and ", node.num_outputs());
  }
  MUSTER_ASSIGN_OR_RETURN(function.graph, GraphOfCall(node));
  return
      [function = std::move(function)](KernelContext& context) { return Call(function, context); };
}

}  // namespace

void AddRemoteCall(OpTable& ops) {
  ops.Add("RemoteCall", "target, args*Tin -> output*Tout", LoadRemoteCall,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded, .external = true});
}

}  // namespace muster::internal
