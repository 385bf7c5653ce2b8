#pragma once

#include <span>
#include <string>
#include <vector>

#include "muster/engine/support/graph_loader.h"
#include "muster/engine/support/static_step.h"

namespace muster::internal {

// Runs a function once on these values, and writes down what ran. `variables` lists the arguments
// that the function takes as handles.
absl::StatusOr<StaticStep> RecordStaticStep(GraphLoader& loader, const std::string& function,
                                            std::span<const Tensor> values,
                                            std::vector<int> variables, RunContext& run);

// Runs a node that has a kernel, and gives all its outputs, with its variables' new values.
absl::StatusOr<std::vector<Tensor>> RunStaticNode(const StaticNode& node,
                                                  std::vector<Tensor> inputs, int num_op_outputs,
                                                  RunContext& run);

}  // namespace muster::internal
