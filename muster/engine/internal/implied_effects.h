// A function of TensorFlow 1, a `Defun`, lists no effects. TensorFlow runs all its stateful nodes,
// whether a result needs them or not.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "muster/engine/op_table.h"
#include "muster/values/graph.h"

namespace muster::internal {

// Whether Python's `Defun` made the function.
bool IsDefun(const GraphFunction& function);

// A copy of the function whose effects are its updates, those on lowered branches and in lowered
// loops included. Nothing if it lists its effects already, or has no update.
absl::StatusOr<std::optional<GraphFunction>> WithImpliedEffects(const GraphFunction& function,
                                                                const Graph& library,
                                                                const OpTable& ops);

}  // namespace muster::internal
