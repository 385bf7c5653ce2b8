#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "muster/base/cancellation.h"
#include "muster/base/random_key.h"
#include "muster/engine/engine_options.h"
#include "muster/engine/support/plan.h"
#include "muster/values/value.h"

namespace muster::internal {

// The part of a graph to run. Tensors are written "node" or "node:index".
struct GraphCut {
  std::vector<std::string> feeds;    // The plan's arguments.
  std::vector<std::string> fetches;  // Its results.
  std::vector<std::string> targets;  // Nodes to run for their effects.
};

// Compiles graphs, keeps their plans in a bounded cache, and runs them on the calling thread. Safe
// on any number of threads.
class Engine {
 public:
  // `options.ops` must not be null.
  explicit Engine(EngineOptions options);
  ~Engine();

  // With the scheduler filled in.
  const EngineOptions& options() const { return options_; }

  // Fails with UNIMPLEMENTED, naming every op that is needed and unknown, and with INVALID_ARGUMENT
  // for a malformed graph.
  absl::StatusOr<std::shared_ptr<const Plan>> Compile(const Graph& graph, const GraphCut& cut);

  // The plan from a graph's `_Arg` nodes to its `_Retval` nodes, each in order of index.
  absl::StatusOr<std::shared_ptr<const Plan>> Compile(const Graph& graph);

  // Calls a leaf computation. If the leaf has a type, the argument is checked against it, and the
  // result has its names.
  absl::StatusOr<Value> Call(const Computation& leaf, std::optional<Value> argument,
                             const RandomKey& key, const CancelToken& cancel, RunSite site = {});

 private:
  struct Cache;
  EngineOptions options_;
  std::unique_ptr<Cache> cache_;
};

}  // namespace muster::internal
