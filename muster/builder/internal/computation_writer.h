// Writes traced bodies as computations.
#pragma once

#include <optional>
#include <string_view>

#include "muster/builder/internal/trace.h"

namespace muster::internal {

// A leaf if one graph can compute the body, and otherwise a lambda. It refers to nothing outside
// it: if the body has captures, it takes the pair <parameter,<captures>>.
absl::StatusOr<Computation> WriteComputation(const TracedBody& body);

// The body as an expression of function type, with its captures bound.
Expr FunctionExpr(const TracedBody& body);

// A call of a typed function. The argument is not checked.
Expr EmitCall(const Computation& function, const std::optional<Expr>& argument);

// A call of an intrinsic, typed as taking this argument.
Expr EmitIntrinsic(std::string_view uri, const Expr& argument, const Type& result);

}  // namespace muster::internal
