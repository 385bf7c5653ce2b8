// Writes operations as TensorFlow graphs.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "muster/builder/internal/operation.h"

namespace muster::internal {

// A leaf that computes `result` and `effects` from `parameter`, whose leaves are distinct and are
// all that those need but constants. Fails if a variable or other such state would enter or leave.
absl::StatusOr<Computation> WriteLeaf(const std::optional<Expr>& parameter, const Expr& result,
                                      std::span<const OperationPtr> effects);

// A graph that has the named operations, and what they need. Each effect in a chain comes after the
// one before it.
using NodeNames = std::map<OperationPtr, std::string>;
absl::StatusOr<Graph> WriteGraph(const NodeNames& names,
                                 std::span<const std::vector<OperationPtr>> chains);

// A function, as WriteLeaf writes a leaf. Adds it, and those that it calls, to `library`. Its name
// follows from its content.
absl::StatusOr<FunctionName> WriteFunction(std::span<const Wire> parameters,
                                           std::span<const Wire> results,
                                           std::span<const OperationPtr> effects,
                                           std::vector<GraphFunction>& library);

}  // namespace muster::internal
