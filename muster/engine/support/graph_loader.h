// The steps of loading a graph, for the layers that look at a graph between them: the proof that a
// merge is sound, the proof that a batch's rows stay apart, and the splitting of a cluster's step.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "muster/engine/op_table.h"
#include "muster/engine/support/engine.h"
#include "muster/engine/support/flow_graph.h"

namespace muster::internal {

// The nodes that the cut needs, checked against their ops' signatures and sorted, with the body of
// each called function in place of the call. Fails with UNIMPLEMENTED, naming every unknown op.
absl::StatusOr<FlowGraph> ImportGraph(const Graph& graph, const GraphCut& cut, const OpTable& ops);

// Applies the table's lowerings, which rewrite ops that have no kernel of their own, and sorts.
absl::Status Lower(FlowGraph& graph, const OpTable& ops);

// The nodes of each outermost loop of a sorted graph, from its Enters to its Exits.
absl::StatusOr<std::vector<std::vector<int>>> FindLoops(const FlowGraph& graph);

// The position among all outputs of the first tensor of the named one.
absl::StatusOr<int> FindOutput(const Op& op, const Attrs& attrs, std::string_view name);

// Adds the op and the node's name to an error.
absl::Status AtNode(const absl::Status& status, const std::string& op, const std::string& node);

// Loads a leaf computation only to learn whether it can be loaded.
absl::Status CheckLeafCompiles(Engine& engine, const Computation& leaf);

// The steps that need an engine, or the graph's library of functions. It refers to both, is for one
// thread, and bypasses the engine's cache of plans.
class GraphLoader {
 public:
  GraphLoader(Engine& engine, const Graph& graph);
  ~GraphLoader();

  const OpTable& ops() const;

  // As ImportGraph, for the body of a function in the library.
  absl::StatusOr<FlowGraph> ImportFunction(const std::string& name) const;

  // Makes each loop one node, drops identities, folds small constants and merges equal pure nodes.
  // The result is acyclic and sorted, and has none of the CPU's fusions.
  absl::Status Simplify(FlowGraph& graph);

  absl::StatusOr<Kernel> MakeKernel(const FlowNode& node);

  // The plan of a cut whose nodes have been lowered already, as a cluster's master does. With
  // `has_branches`, its arguments and results may be missing.
  absl::StatusOr<std::shared_ptr<const Plan>> CompileLowered(const GraphCut& cut,
                                                             bool has_branches);

 private:
  std::unique_ptr<Compiler> compiler_;
};

}  // namespace muster::internal
