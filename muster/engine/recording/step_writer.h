// Writes a static step, one op at a time, while it runs those ops.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "muster/engine/support/graph_loader.h"
#include "muster/engine/support/static_step.h"

namespace muster::internal {

struct FromUnique;

// A tensor of the run that is being watched. It is one of five things: missing, because its branch
// was not taken; the handle of a variable; a list or an optional; a constant; or an output of one
// of the step's nodes.
struct Traced {
  static Traced Constant(const Tensor& value) { return {.value = value, .constant = true}; }

  bool missing() const { return !value.valid() && !variable; }

  Tensor value;
  Port port;
  bool constant = false;        // Whether it is the same in every run with this key.
  std::optional<int> variable;  // For a handle: the argument that it is.
  // For a list or an optional: what it holds. An item that is missing reads as zeros.
  std::shared_ptr<const std::vector<Traced>> items;
  // Set if it stands for a tensor that follows from a Unique. See traced_unique.h.
  std::shared_ptr<const FromUnique> from_unique;
};

using TracedList = std::vector<Traced>;

absl::Status NotStatic(const FlowNode& node, std::string_view reason);

class StepWriter {
 public:
  // Where in the function's control flow the next ops lie.
  struct Scope {
    std::vector<uint64_t> name_hashes;  // Of the conditionals and loops around them.
    std::optional<Traced> guard;        // See StaticNode.
  };

  // `variables` lists the arguments that the function takes as handles.
  StepWriter(GraphLoader& loader, RunContext& run, std::span<const Tensor> values,
             std::vector<int> variables);

  // As the function takes them.
  TracedList Arguments() const;

  Scope& scope() { return scope_; }

  // For each argument that is a variable: its value so far.
  TracedList& variables() { return current_; }

  // Runs a node, and writes nothing.
  absl::StatusOr<std::vector<Tensor>> Run(const FlowNode& node, const TracedList& inputs);

  // Runs a node that is neither control flow nor an op on lists, and writes what stands for it.
  absl::StatusOr<TracedList> Add(const FlowNode& node, const TracedList& inputs);

  // The same, for a standard op that does a part of the work of the node `origin`.
  absl::StatusOr<TracedList> AddPart(const FlowNode& origin, std::string_view op,
                                     const TracedList& inputs, int num_outputs = 1);

  // Keeps the node of this output, though nothing reads it.
  void Require(const Traced& output);

  absl::StatusOr<StaticStep> Finish(TracedList results) &&;

 private:
  absl::StatusOr<TracedList> AddVariableOp(const FlowNode& node, const TracedList& inputs);
  absl::StatusOr<TracedList> AddKernel(const FlowNode& node, const TracedList& inputs);
  absl::StatusOr<StaticNode> Describe(const FlowNode& node, const TracedList& inputs);
  absl::StatusOr<std::vector<Tensor>> RunDescribed(const StaticNode& node, int num_outputs,
                                                   const TracedList& inputs);
  const Traced& ValueOf(const Traced& tensor) const;
  Port PortOf(const Traced& tensor);
  int Append(StaticNode node, bool required);
  void DropUnusedNodes();

  GraphLoader& loader_;
  RunContext& run_;
  StaticStep step_;
  std::vector<bool> required_;  // For each node: whether it stays though nothing reads it.
  TracedList current_;
  Scope scope_;
};

// Runs a node that has a kernel, and gives all its outputs, with its variables' new values.
absl::StatusOr<std::vector<Tensor>> RunStaticNode(const StaticNode& node,
                                                  std::vector<Tensor> inputs, int num_op_outputs,
                                                  RunContext& run);

}  // namespace muster::internal
