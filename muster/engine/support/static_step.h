// A function as straight-line code over tensors of known dtypes and shapes. This is the form from
// which memory can be planned ahead, and which a device can compile.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "muster/base/support/lru_cache.h"
#include "muster/engine/support/engine.h"
#include "muster/engine/support/flow_graph.h"
#include "muster/engine/support/graph_loader.h"
#include "muster/engine/support/tensor_spec.h"

namespace muster::internal {

// A static step unrolls loops, up to this many iterations in all. A Keras LSTM over 80 tokens takes
// 160 for each layer, half of them for its gradient.
inline constexpr int64_t kMostUnrolledIterations = 4096;

struct StaticNode {
  std::string name;
  std::string op;
  Attrs attrs;
  bool replaced = false;     // Whether the op is the user's own, under a standard op's name.
  std::vector<Port> inputs;  // Of earlier nodes.
  std::vector<TensorSpec> outputs;

  // For a node on a branch that data chooses: a bool scalar that says whether the branch is taken.
  // If it is not, the node must not fail, and its outputs may be anything.
  std::optional<Port> guard;

  // The inputs at which the op takes a variable's handle, as ResourceApplyAdam does. Here each is
  // the variable's value, and the values after the op follow its own outputs, in the same order.
  std::vector<int> variable_inputs;

  // The hashes of the names of the conditionals and loops around it, and then of its own. With the
  // call's key, they decide its random numbers.
  std::vector<uint64_t> name_hashes;

  Kernel kernel;  // The CPU's. Null for an argument or a constant.
};

// A function for one exact key: the dtypes and shapes of its arguments. It has no shape arithmetic,
// no control flow, no handles and none of the CPU's fusions. Where the function takes a variable,
// the step takes the variable's value, and gives its new value as a further result. Immutable.
struct StaticStep {
  // Runs the nodes one by one on the CPU, which is the reference for any faster way. With the same
  // key, it draws the numbers that the function's plan draws. Fails with INVALID_ARGUMENT if the
  // arguments are not those of the step.
  absl::StatusOr<std::vector<Tensor>> Run(RunContext& run, std::span<const Tensor> values) const;

  // The first nodes are the arguments, in order, and their op is kArgumentOp.
  std::vector<StaticNode> nodes;
  std::vector<TensorSpec> arguments;
  std::vector<int> variables;  // The arguments that are variables.
  std::vector<Port> results;   // The function's, and then the new value of each variable.
};

// The static steps of one function. It keeps the kMostArgumentKeys that were used last. Nothing is
// recorded unless one of these asks for it. Safe on any thread, and must not outlive the engine.
class StaticSteps {
 public:
  // The function is in the graph's library.
  StaticSteps(Engine& engine, Graph graph, std::string function);

  // The step for arguments such as these, which are what the function's plan would be given. For a
  // new key it watches one run of the function, which changes no variable.
  //
  // Fails as that run does, or with UNIMPLEMENTED, naming the node, if the function has no static
  // step: data decides a shape, the end of a loop or a branch other than that of an If; or it uses
  // state other than the distinct variables among its arguments.
  absl::StatusOr<std::shared_ptr<const StaticStep>> For(std::span<const Tensor> arguments,
                                                        const CancelToken& cancel);

 private:
  Engine& engine_;
  const Graph graph_;
  const std::string function_;
  LruCache<std::string, std::shared_ptr<const StaticStep>> steps_{kMostArgumentKeys};
};

// Runs a function of the loader's library once on these values, and writes down what ran, with no
// cache. `variables` lists the arguments that the function takes as handles. Fails as For does.
absl::StatusOr<StaticStep> RecordStaticStep(GraphLoader& loader, const std::string& function,
                                            std::span<const Tensor> values,
                                            std::vector<int> variables, RunContext& run);

// The same, for a graph that has been lowered already.
absl::StatusOr<StaticStep> RecordStaticStep(GraphLoader& loader, FlowGraph graph,
                                            std::span<const Tensor> values,
                                            std::vector<int> variables, RunContext& run);

// The arguments with each variable's value in place of its handle, as a static step takes them.
absl::StatusOr<std::vector<Tensor>> ValuesOf(std::span<const Tensor> arguments);

}  // namespace muster::internal
