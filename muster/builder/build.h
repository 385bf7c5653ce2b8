// Turns C++ functions over expressions into computations.
#pragma once

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/builder/expr.h"
#include "muster/values/computation.h"

namespace muster {

// The function that `body` computes from an argument of this type. Calls `body` on this thread, and
// any number of threads may build at once. The same body always gives the same computation.
//
// A body that uses tensors and sequences alone becomes one graph. A type error gives
// INVALID_ARGUMENT, naming the operator and the types at fault.
absl::StatusOr<Computation> Build(const Type& parameter, const Body& body);

// The same, with the type as Type::Parse reads it, as in "{float32}@CLIENTS".
absl::StatusOr<Computation> Build(std::string_view parameter, const Body& body);

// A function that takes no argument.
absl::StatusOr<Computation> Build(const Body& body);

// Calls a typed function that was built before, or loaded.
//
// If Build made it from tensors and sequences alone, with no variable or queue, its ops become part
// of the caller's graph. Such a call may stand anywhere, even in a body that otherwise cannot use
// Call, as those of Reduce and If cannot. A gradient passes through it, except where the function
// uses the result of a RawOp, a sequence or a gradient. Any other call has no gradient.
Expr Call(const Computation& function, const std::optional<Expr>& argument = std::nullopt);

}  // namespace muster
