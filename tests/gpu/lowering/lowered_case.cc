#include "tests/gpu/lowering/lowered_case.h"

#include <algorithm>
#include <map>

#include "muster/engine/support/resource_names.h"
#include "muster/values/support/find_attr.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

using internal::FindAttr;
using internal::FlowNode;

RandomKey Key() { return RandomKey::FromSeed(1); }

// Handles of one name are of one variable.
std::string NameOfVariable(const FlowNode& handle) {
  const auto* const container = FindAttr<std::string>(handle, "container");
  const auto* const shared = FindAttr<std::string>(handle, "shared_name");
  if (shared == nullptr || shared->empty() || *shared == internal::kAnonymousName)
    return handle.name;
  return Concat(container == nullptr ? "" : *container, "/", *shared);
}

void MakeArgument(FlowNode& node, int index) {
  node.op = internal::kArgumentOp;
  node.attrs = {{"index", index}};
}

}  // namespace

absl::StatusOr<LoweredCase> LoweredCase::Of(internal::Engine& engine, const GoldenCase& golden,
                                            const std::vector<bool>& constant) {
  internal::GraphLoader loader(engine, golden.graph);
  MUSTER_ASSIGN_OR_RETURN(
      internal::FlowGraph graph,
      internal::ImportGraph(golden.graph, {golden.feeds, golden.fetches}, loader.ops()));
  MUSTER_RETURN_IF_ERROR(internal::Lower(graph, loader.ops()));

  LoweredCase out = {.tolerance = std::max(golden.tolerance, 1.0F)};
  std::vector<int> variables;
  std::map<std::string, int> variable_by_name;
  for (FlowNode& node : graph.nodes) {
    const auto next = static_cast<int>(out.arguments.size());
    if (node.op == internal::kArgumentOp) {
      const int64_t feed = *FindAttr<int64_t>(node, "index");
      if (constant[feed]) {
        node = {.name = node.name, .op = "Const", .attrs = {{"value", golden.inputs[feed]}}};
      } else {
        MakeArgument(node, next);
        out.arguments.push_back(golden.inputs[feed]);
      }
    } else if (node.op == "VarHandleOp") {
      const auto [found, added] = variable_by_name.emplace(NameOfVariable(node), next);
      if (added) {
        MUSTER_ASSIGN_OR_RETURN(out.arguments.emplace_back(),
                                Tensor::Zeros(*FindAttr<DType>(node, "dtype"), {}));
        variables.push_back(next);
      }
      MakeArgument(node, found->second);
    }
  }
  graph.num_arguments = static_cast<int>(out.arguments.size());

  const CancelToken never;
  internal::RunContext run(engine, never, Key());
  MUSTER_ASSIGN_OR_RETURN(out.step, internal::RecordStaticStep(loader, std::move(graph),
                                                               out.arguments, variables, run));
  std::vector<gpu::NodeId> inputs;
  for (const Tensor& argument : out.arguments) {
    inputs.push_back(
        out.program.Input(argument.dtype(), argument.shape(), gpu::Sharing::kPerClient));
  }
  MUSTER_ASSIGN_OR_RETURN(out.lowered, gpu::LowerStep(out.step, engine, out.program, inputs));
  for (const gpu::NodeId result : out.lowered.results) {
    out.program.Output(result, gpu::Sharing::kPerClient);
  }
  if (out.lowered.failure) out.program.Output(*out.lowered.failure, gpu::Sharing::kPerClient);
  return out;
}

absl::StatusOr<LoweredCase> LoweredCase::Of(internal::Engine& engine, const GoldenCase& golden) {
  const auto wants_constant = [](const absl::Status& status) {
    return status.message().find("data decides") != absl::string_view::npos ||
           status.message().find("data chooses") != absl::string_view::npos ||
           status.message().find("is not a constant") != absl::string_view::npos;
  };
  std::vector<bool> constant(golden.inputs.size());
  absl::StatusOr<LoweredCase> best = Of(engine, golden, constant);
  if (!wants_constant(best.status())) return best;
  constant.flip();
  best = Of(engine, golden, constant);
  for (size_t i = 0; i < constant.size(); ++i) {
    constant[i] = false;
    absl::StatusOr<LoweredCase> tried = Of(engine, golden, constant);
    constant[i] = wants_constant(tried.status());
    if (!constant[i]) best = std::move(tried);
  }
  return best;
}

absl::StatusOr<std::vector<Tensor>> LoweredCase::RunOnCpu(internal::Engine& engine) const {
  const CancelToken never;
  internal::RunContext run(engine, never, Key());
  return step.Run(run, arguments);
}

absl::StatusOr<std::vector<Tensor>> LoweredCase::Run(internal::Engine& engine,
                                                     const Runner& runner) const {
  const CancelToken never;
  internal::RunContext run(engine, never, Key());
  std::vector<Tensor> inputs = arguments;
  if (lowered.streams) inputs.push_back(lowered.NextStreams(run));
  std::vector<Tensor> outputs = runner(program, inputs);
  if (lowered.failure) {
    MUSTER_RETURN_IF_ERROR(lowered.Failure(outputs.back().scalar<int32_t>()));
    outputs.pop_back();
  }
  return outputs;
}

std::optional<std::string> LoweredCase::Disagreement(internal::Engine& engine,
                                                     const Runner& runner) const {
  const auto wanted = RunOnCpu(engine);
  const auto got = Run(engine, runner);
  if (!wanted.ok() && !got.ok()) return std::nullopt;
  if (!wanted.ok() || !got.ok()) {
    return Concat("the CPU gives ", wanted.status(), ", and the program ", got.status());
  }
  return GoldenCase{.expected = *wanted, .compare = "close", .tolerance = tolerance}.Mismatch(*got);
}

GoldenCase CaseOf(const std::string& op, std::vector<Tensor> inputs, Attrs attrs, int num_outputs) {
  GoldenCase golden = {.name = "a seeded case", .op = op, .inputs = std::move(inputs)};
  std::vector<Node> nodes;
  for (size_t i = 0; i < golden.inputs.size(); ++i) {
    golden.feeds.push_back(Concat("input", i));
    nodes.push_back({.name = golden.feeds.back(), .op = "Placeholder"});
  }
  nodes.push_back({.name = "node", .op = op, .inputs = golden.feeds, .attrs = std::move(attrs)});
  for (int i = 0; i < num_outputs; ++i) golden.fetches.push_back(Concat("node:", i));
  golden.graph = Graph(std::move(nodes));
  return golden;
}

}  // namespace muster::testing
