// Arithmetic on tensors. The operators + - * / % < <= > >= && || ! are in muster/builder/expr.h.
#pragma once

#include <vector>

#include "muster/builder/expr.h"

namespace muster {

// Elementwise, on a tensor or on each leaf of a tuple.
Expr Abs(const Expr& x);
Expr Sign(const Expr& x);
Expr Square(const Expr& x);
Expr Sqrt(const Expr& x);
Expr Rsqrt(const Expr& x);
Expr Exp(const Expr& x);
Expr Expm1(const Expr& x);
Expr Log(const Expr& x);
Expr Log1p(const Expr& x);
Expr Sin(const Expr& x);
Expr Cos(const Expr& x);
Expr Erf(const Expr& x);
Expr Floor(const Expr& x);
Expr Ceil(const Expr& x);
Expr Round(const Expr& x);  // Halves go to the even neighbour.
Expr IsFinite(const Expr& x);
Expr Cast(const Expr& x, DType dtype);

// These broadcast, and take tuples, as the operators do.
Expr Pow(const Expr& base, const Expr& exponent);
Expr Minimum(const Expr& a, const Expr& b);
Expr Maximum(const Expr& a, const Expr& b);
Expr Clip(const Expr& x, const Expr& low, const Expr& high);
Expr FloorDivide(const Expr& a, const Expr& b);
Expr DivideOrZero(const Expr& a, const Expr& b);  // 0 where b is 0.
Expr Equal(const Expr& a, const Expr& b);
Expr NotEqual(const Expr& a, const Expr& b);

// Takes each element from `a` where the tensor `condition` holds, and otherwise from `b`.
Expr Where(const Expr& condition, const Expr& a, const Expr& b);

// Reduce a tensor, or each leaf of a tuple, over some axes; over all if none is given. -1 is the
// last. With `keep_axes` they stay, with size 1.
Expr Sum(const Expr& x, const std::vector<int>& axes = {}, bool keep_axes = false);
Expr Mean(const Expr& x, const std::vector<int>& axes = {}, bool keep_axes = false);
Expr Min(const Expr& x, const std::vector<int>& axes = {}, bool keep_axes = false);
Expr Max(const Expr& x, const std::vector<int>& axes = {}, bool keep_axes = false);
Expr All(const Expr& x, const std::vector<int>& axes = {}, bool keep_axes = false);
Expr Any(const Expr& x, const std::vector<int>& axes = {}, bool keep_axes = false);

// The int32 position of the first greatest, or least, element along an axis.
Expr ArgMax(const Expr& x, int axis = -1);
Expr ArgMin(const Expr& x, int axis = -1);

struct MatMulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

// Multiplies the matrices in the last two axes. The axes before those broadcast.
Expr MatMul(const Expr& a, const Expr& b, MatMulOptions options = {});

}  // namespace muster
