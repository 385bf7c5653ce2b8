// Writes operations as TensorFlow graphs.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "muster/builder/internal/operation.h"

namespace muster::internal {

// A leaf that computes `result` and `effects` from `parameter`, whose leaves are distinct and are
// all that those need but constants. Fails if a variable or other such state would enter or leave.
absl::StatusOr<Computation> WriteLeaf(const std::optional<Expr>& parameter, const Expr& result,
                                      std::span<const OperationPtr> effects);

// Likewise a function. Adds it, and those that it calls, to `library`. Its name follows from its
// content.
absl::StatusOr<FunctionName> WriteFunction(std::span<const Wire> parameters,
                                           std::span<const Wire> results,
                                           std::span<const OperationPtr> effects,
                                           std::vector<GraphFunction>& library);

}  // namespace muster::internal
