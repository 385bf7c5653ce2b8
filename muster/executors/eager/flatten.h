#pragma once

#include <optional>
#include <string>
#include <vector>

#include "muster/values/value.h"

namespace muster::internal {

// A function, lambdas and all, as one graph.
struct FlatFunction {
  std::vector<Node> nodes;
  std::vector<GraphFunction> library;

  // Placeholders: one for each leaf of `parameter` that is no placement, in order, and then one for
  // each use of a part that was left open.
  std::vector<std::string> feeds;
  Binding result;
};

// Traces a call of `function` on tensors and sequences shaped as `parameter`. A placement type in
// it leaves that part open: it has whatever structure the function expects. Fails for a function
// that needs more than a graph: an intrinsic, a leaf with state of its own, or a function as its
// result.
absl::StatusOr<FlatFunction> Flatten(const Value& function, const Type& parameter);

}  // namespace muster::internal
