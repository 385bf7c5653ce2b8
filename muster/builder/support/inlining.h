#pragma once

#include "muster/builder/expr.h"
#include "muster/values/computation.h"

namespace muster::internal {

// Whether the function is one graph that Build wrote, with no variable, queue or other resource.
// Those are fresh for each call of a graph, which they would not be as part of the caller's.
bool CanInline(const Computation& function);

// Copies the ops of such a function into the body that is being traced. The argument must have the
// parameter's type, or be the empty tuple if there is no parameter.
Expr Inline(const Computation& function, const Expr& argument);

}  // namespace muster::internal
