// Gradients, by reverse mode.
#pragma once

#include "muster/builder/expr.h"

namespace muster {

// The gradient of a floating-point scalar with respect to `x`, a floating-point tensor or a tuple
// of them. It has the type of `x`, and is zero where `y` does not depend on `x`. Nothing flows
// through integers or bools. Only what the result needs is computed.
//
// It passes through If, Case, While and calls, whose bodies then run a second time, with the same
// random draws and without their effects. A loop keeps the state of each iteration for that.
//
// Fails with UNIMPLEMENTED, naming the op, if `y` depends on `x` through one that has no gradient:
// a sequence, a federated operator, or an op for which the builder has no function. Fails with
// INVALID_ARGUMENT if `y` depends on a second copy of `x` in its place, or on another Read of its
// variable.
Expr Gradient(const Expr& y, const Expr& x);

// The same value, through which no gradient flows.
Expr StopGradient(const Expr& x);

}  // namespace muster
