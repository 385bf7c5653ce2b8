#include "muster/executors/support/merge_analysis.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "muster/base/support/lru_cache.h"
#include "muster/engine/support/graph_loader.h"
#include "muster/engine/support/leaf_binding.h"
#include "muster/executors/eager/flatten.h"
#include "muster/kernels/standard_ops.h"

namespace muster::internal {
namespace {

enum class Combiner : uint8_t { kKeep, kSum, kMin, kMax };
using Combiners = std::optional<std::vector<Combiner>>;

struct Verdict {
  Combiners combiners;
  std::set<std::string> ops;  // Those that the functions use.
};

// The function as an acyclic graph with no calls or identities left, and one result a state leaf.
// Adds the ops that it uses to `ops`.
std::optional<FlowGraph> Trace(const Value& function, const Type& parameter, size_t num_leaves,
                               std::set<std::string>& ops) {
  absl::StatusOr<FlatFunction> flat = Flatten(function, parameter);
  if (!flat.ok()) return std::nullopt;
  const Graph graph(std::move(flat->nodes), std::move(flat->library));
  Engine engine({.ops = StandardOps()});
  GraphLoader loader(engine, graph);
  const GraphCut cut{flat->feeds, BoundTensors(flat->result)};
  absl::StatusOr<FlowGraph> flow = ImportGraph(graph, cut, loader.ops());
  if (!flow.ok() || flow->results.size() != num_leaves) return std::nullopt;
  for (const FlowNode& node : flow->nodes) ops.insert(node.op);
  if (!loader.Simplify(*flow).ok()) return std::nullopt;
  return *std::move(flow);
}

bool IsArgument(const FlowGraph& graph, const Port& port, size_t index) {
  const FlowNode& node = graph.nodes[port.node];
  return node.op == kArgumentOp && std::cmp_equal(*node.attrs.at("index").As<int64_t>(), index);
}

std::optional<Combiner> CombinerOf(const FlowNode& node) {
  if (node.inputs.size() != 2) return std::nullopt;
  if (node.op == "AddV2" || node.op == "Add" || node.op == "AddN") return Combiner::kSum;
  if (node.op == "Minimum") return Combiner::kMin;
  if (node.op == "Maximum") return Combiner::kMax;
  return std::nullopt;
}

// If the combining node is the leaf's one reader, and the result is that node's one reader, then no
// term can depend on a combined leaf.
Combiners JudgeAccumulate(const FlowGraph& graph) {
  const std::vector<std::vector<int>> readers = graph.CountReaders();
  const auto is_read_once = [&](const Port& port) { return readers[port.node][port.output] == 1; };
  std::vector<Combiner> combiners;
  for (size_t leaf = 0; leaf < graph.results.size(); ++leaf) {
    const Port& result = graph.results[leaf];
    if (IsArgument(graph, result, leaf)) {
      combiners.push_back(Combiner::kKeep);
      continue;
    }
    const FlowNode& node = graph.nodes[result.node];
    const bool scatters = node.op == "TensorScatterAdd";
    const std::optional<Combiner> combiner = scatters ? Combiner::kSum : CombinerOf(node);
    const auto is_leaf = [&](const Port& input) {
      return IsArgument(graph, input, leaf) && is_read_once(input);
    };
    if (!combiner || !is_read_once(result) ||
        !(is_leaf(node.inputs[0]) || (!scatters && is_leaf(node.inputs[1])))) {
      return std::nullopt;
    }
    combiners.push_back(*combiner);
  }
  return combiners;
}

bool MergeAgrees(const FlowGraph& graph, const std::vector<Combiner>& combiners) {
  const size_t count = combiners.size();
  for (size_t leaf = 0; leaf < count; ++leaf) {
    const auto is_left = [&](const Port& port) { return IsArgument(graph, port, leaf); };
    const auto is_right = [&](const Port& port) { return IsArgument(graph, port, count + leaf); };
    const Port& result = graph.results[leaf];
    const FlowNode& node = graph.nodes[result.node];
    const bool agrees = combiners[leaf] == Combiner::kKeep
                            ? is_left(result) || is_right(result)
                            : CombinerOf(node) == combiners[leaf] &&
                                  std::ranges::any_of(node.inputs, is_left) &&
                                  std::ranges::any_of(node.inputs, is_right);
    if (!agrees) return false;
  }
  // Anything else that runs, an assertion say, could fail where TFF's worker would not.
  return graph.effects.empty() && std::ranges::all_of(graph.nodes, [](const FlowNode& node) {
           return node.op == kArgumentOp || CombinerOf(node);
         });
}

Verdict Judge(const Type& state, size_t num_leaves, const Value& accumulate, const Value& merge) {
  Verdict verdict;
  const std::optional<FlowGraph> adding =
      Trace(accumulate, Type::Tuple({state, Type::OfPlacements()}), num_leaves, verdict.ops);
  const Combiners combiners = adding ? JudgeAccumulate(*adding) : std::nullopt;
  if (!combiners) return {};
  const std::optional<FlowGraph> merging =
      Trace(merge, Type::Tuple({state, state}), num_leaves, verdict.ops);
  if (merging && MergeAgrees(*merging, *combiners)) verdict.combiners = combiners;
  return verdict;
}

// The structure of a state of tensors, as a type, and those tensors.
std::optional<Type> Outline(const Value& state, std::vector<const Tensor*>& leaves) {
  if (state.is_tensor()) return Type::Tensor(leaves.emplace_back(&state.tensor())->dtype());
  if (!state.is_tuple()) return std::nullopt;
  std::vector<Type> elements;
  for (const Value& element : state.elements()) {
    const std::optional<Type> outline = Outline(element, leaves);
    if (!outline) return std::nullopt;
    elements.push_back(*outline);
  }
  return Type::Tuple(std::move(elements));
}

bool IsAllZeros(const Tensor& tensor) {
  if (!IsNumeric(tensor.dtype())) return false;
  // The first byte is zero, and each equals the next.
  const std::byte* const bytes = tensor.bytes();
  return tensor.size() == 0 ||
         (bytes[0] == std::byte{0} && std::memcmp(bytes, bytes + 1, tensor.byte_size() - 1) == 0);
}

// How each leaf is combined, if the merge is sound.
Combiners Prove(const Value& zero, const Value& accumulate, const Value& merge,
                const OpTable& ops) {
  constexpr size_t kRemembered = 1024;
  static auto* const verdicts = new LruCache<Digest, std::shared_ptr<const Verdict>>(kRemembered);

  std::vector<const Tensor*> leaves;
  const std::optional<Type> state = Outline(zero, leaves);
  if (!state || !accumulate.is_computation() || !merge.is_computation()) return std::nullopt;
  const Digest key = Digester()
                         .AddDigest(state->digest())
                         .AddDigest(accumulate.computation().digest())
                         .AddDigest(merge.computation().digest())
                         .Finish();
  std::shared_ptr<const Verdict> verdict = verdicts->Find(key).value_or(nullptr);
  if (!verdict) {
    verdict = std::make_shared<const Verdict>(Judge(*state, leaves.size(), accumulate, merge));
    verdicts->Insert(key, verdict);
  }
  const Combiners& combiners = verdict->combiners;
  const auto is_replaced = [&](const std::string& op) { return ops.IsReplaced(op); };
  if (!combiners || std::ranges::any_of(verdict->ops, is_replaced)) return std::nullopt;
  for (size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    if ((*combiners)[leaf] == Combiner::kSum && !IsAllZeros(*leaves[leaf])) return std::nullopt;
  }
  return combiners;
}

}  // namespace

bool IsMergeSound(const Value& zero, const Value& accumulate, const Value& merge,
                  const OpTable& ops) {
  return Prove(zero, accumulate, merge, ops).has_value();
}

std::optional<std::vector<bool>> FindSummedLeaves(const Value& zero, const Value& accumulate,
                                                  const Value& merge, const OpTable& ops) {
  const Combiners combiners = Prove(zero, accumulate, merge, ops);
  if (!combiners) return std::nullopt;
  std::vector<bool> summed;
  for (const Combiner combiner : *combiners) {
    if (combiner != Combiner::kSum && combiner != Combiner::kKeep) return std::nullopt;
    summed.push_back(combiner == Combiner::kSum);
  }
  return summed;
}

}  // namespace muster::internal
