#pragma once

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "muster/base/digest.h"
#include "muster/engine/op_table.h"
#include "muster/engine/support/engine.h"
#include "muster/engine/support/flow_graph.h"
#include "muster/engine/support/graph_loader.h"

namespace muster::internal {

// Turns a graph, and the functions of its library, into plans. It lives for one load, on one
// thread.
//
// The steps are: import (prune and inline), lowerings, raising of loops, simplification,
// optimisations, and emission.
class Compiler {
 public:
  Compiler(Engine& engine, const Graph& graph) : engine_(engine), graph_(graph) {}

  Engine& engine() const { return engine_; }
  const Graph& graph() const { return graph_; }
  const OpTable& ops() const { return *engine_.options().ops; }

  absl::StatusOr<std::shared_ptr<const Plan>> CompileCut(const GraphCut& cut);

  // Each function is compiled once. One that calls itself is refused.
  absl::StatusOr<std::shared_ptr<const Plan>> CompileFunction(const std::string& name);

  // The steps that follow the import.
  absl::StatusOr<std::shared_ptr<const Plan>> LowerAndFinish(FlowGraph graph);

  // The steps from the raising of loops onwards.
  absl::StatusOr<std::shared_ptr<const Plan>> Finish(FlowGraph graph);

  // Raises loops and simplifies. It leaves replaced ops hidden (see replaced_ops.h).
  absl::Status RaiseAndSimplify(FlowGraph& graph);

  absl::StatusOr<Kernel> MakeKernel(const FlowNode& node);

  // About how much memory all the plans made so far hold.
  size_t plan_bytes() const { return plan_bytes_; }

 private:
  Engine& engine_;
  const Graph& graph_;
  // The plan of a function is null while it is being compiled, which is how recursion is found.
  absl::flat_hash_map<std::string, std::shared_ptr<const Plan>> functions_;
  int depth_ = 0;
  size_t plan_bytes_ = 0;
};

// What a node's name adds to RunContext::node, and so to the keys of its random numbers.
inline uint64_t HashOfNodeName(std::string_view name) {
  return Digest::Of(name, HashFunction::kXxh3).low;
}

}  // namespace muster::internal
