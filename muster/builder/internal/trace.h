// Calls a body to learn what it computes.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "muster/builder/internal/operation.h"

namespace muster::internal {

struct TracedBody {
  std::optional<Expr> parameter;
  Expr result;
  std::vector<OperationPtr> effects;
  // What the result and the effects need, in order, without the parameter.
  std::vector<OperationPtr> steps;
  // What it reads from the bodies around it.
  std::vector<Wire> captures;

  std::vector<Wire> parameter_wires() const;

  // The greatest among its steps.
  Purity purity() const;

  // Whether one graph can compute it.
  bool is_graph() const;

  // Fails unless it can be a function inside a graph.
  absl::Status CheckIsGraph(std::string_view op) const;
};

// Errors of its own name the operator `op`.
absl::StatusOr<TracedBody> TraceBody(std::string_view op, const std::optional<Type>& parameter,
                                     const Body& body);

// The same for a body whose result must conform to a type.
absl::StatusOr<TracedBody> TraceBody(std::string_view op, const std::optional<Type>& parameter,
                                     const Body& body, std::string_view role, const Type& result);

// Traces a step of a loop, which takes the state, or the pair of the state and an `item`, and gives
// the next state. The state's type, which is that of the traced result, is `initial` without the
// sizes that a step changes; finding those may take several calls of the body.
absl::StatusOr<TracedBody> TraceStep(std::string_view op, const Type& initial,
                                     const std::optional<Type>& item, const Body& step);

// Gives `argument` to a body, element by element if it has several parameters.
Expr ApplyBody(std::string_view op, const Body& body, const std::optional<Expr>& argument);

// The captures of all the bodies, each once.
std::vector<Wire> CapturesOf(std::span<const TracedBody> bodies);

// The constants that the bodies' own steps and results read, each once.
std::vector<Wire> ConstantsOf(std::span<const TracedBody> bodies);

// A tuple of the wires.
Expr TupleOfWires(std::span<const Wire> wires);

}  // namespace muster::internal
