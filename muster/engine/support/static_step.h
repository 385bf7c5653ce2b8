// A function as straight-line code over tensors of known dtypes and shapes. This is the form from
// which memory can be planned ahead, and which a device can compile.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "muster/base/support/lru_cache.h"
#include "muster/engine/support/engine.h"
#include "muster/engine/support/flow_graph.h"
#include "muster/engine/support/tensor_spec.h"

namespace muster::internal {

struct StaticNode {
  std::string name;
  std::string op;
  Attrs attrs;
  std::vector<Port> inputs;  // Of earlier nodes.
  std::vector<TensorSpec> outputs;

  // The inputs at which the op takes a variable's handle, as ResourceApplyAdam does. Here each is
  // the variable's value, and the values after the op follow its own outputs, in the same order.
  std::vector<int> variable_inputs;

  // The hashes of the names of the conditionals around it, and then of its own. With the call's
  // key, they decide its random numbers.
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
  // step: data decides a shape or a branch, or it loops, or it uses state other than the distinct
  // variables among its arguments.
  absl::StatusOr<std::shared_ptr<const StaticStep>> For(std::span<const Tensor> arguments,
                                                        const CancelToken& cancel);

 private:
  Engine& engine_;
  const Graph graph_;
  const std::string function_;
  LruCache<std::string, std::shared_ptr<const StaticStep>> steps_{kMostArgumentKeys};
};

// The arguments with each variable's value in place of its handle, as a static step takes them.
absl::StatusOr<std::vector<Tensor>> ValuesOf(std::span<const Tensor> arguments);

}  // namespace muster::internal
