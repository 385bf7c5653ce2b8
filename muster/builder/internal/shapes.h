// Arithmetic on sizes that may be known only at run time. Constants give constants.
#pragma once

#include <vector>

#include "muster/builder/expr.h"

namespace muster::internal {

// On int32 scalars.
Expr AddSizes(const Expr& a, const Expr& b);
Expr SubtractSizes(const Expr& a, const Expr& b);
Expr MultiplySizes(const Expr& a, const Expr& b);
Expr PackSizes(const std::vector<Expr>& sizes);

// Ops whose shapes are int32 tensors. `result` is what the caller knows of the outcome.
Expr EmitReshape(const Expr& x, const Expr& sizes, const PartialShape& result);
Expr EmitBroadcast(const Expr& x, const Expr& sizes, const PartialShape& result);
Expr EmitSlice(const Expr& x, const Expr& begin, const Expr& sizes, const PartialShape& result);
// `widths` holds the width before, and then after, for each axis in turn.
Expr EmitPad(const Expr& x, const std::vector<Expr>& widths, const PartialShape& result);

// A value of `type`, whose shapes are fully known, with every element equal to scalar(dtype).
Expr Filled(const Type& type, const std::function<Expr(DType)>& scalar);

}  // namespace muster::internal
