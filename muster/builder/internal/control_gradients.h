// How a gradient passes back through a branch, a loop or a call. See control_flow.h.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <vector>

#include "muster/builder/internal/operation.h"

namespace muster::internal {

// Among an operation's operands, or among its outputs and its tape.
using Positions = std::set<size_t>;
using GradientsByPosition = std::map<size_t, Expr>;

// The outputs that change with these operands.
Positions VaryingOutputs(const Operation& operation, const Positions& operands);

struct ControlBackward {
  const Operation& operation;
  std::vector<Expr> operands;
  std::vector<Expr> outputs;
  Positions varying;              // The operands whose gradients are wanted.
  GradientsByPosition gradients;  // Of the outputs.
};

// The operands' gradients. It leaves out those that no gradient can reach.
absl::StatusOr<GradientsByPosition> ControlGradients(const ControlBackward& back);

}  // namespace muster::internal
