// Functions on tensors of strings. Those that give a result for each element also take a tuple of
// such tensors. Lengths, positions and cases are those of UTF-8 text.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "muster/builder/expr.h"

namespace muster {

// Real numbers or bools as text. A floating-point number gets so many digits after its point.
Expr AsString(const Expr& x, int precision = 6);

// The inverse, for float32, float64, int32 or int64. Text that is no such number fails the
// computation.
Expr StringToNumber(const Expr& text, DType dtype = DType::kFloat32);

// The int32 number of characters.
Expr StringLength(const Expr& text);

Expr StringLower(const Expr& text);
Expr StringUpper(const Expr& text);

// Without the ASCII white space at either end.
Expr StringStrip(const Expr& text);

// Up to `length` characters from `start` on, which counts from the end if it is negative. Both are
// int32 or int64 scalars. A start outside the text fails the computation.
Expr Substring(const Expr& text, const Expr& start, const Expr& length);

// Joins the parts element by element. They have one shape, or are scalars.
Expr StringJoin(const std::vector<Expr>& parts, std::string_view separator = "");

// Joins the strings along one axis, which the result lacks.
Expr ReduceJoin(const Expr& text, int axis = -1, std::string_view separator = "");

// Cuts each string at every separator, or without one at runs of white space. The pieces lie along
// a new last axis, and empty strings fill up the rows that have fewer than the longest.
Expr StringSplit(const Expr& text, std::string_view separator = "");

// Patterns have RE2's syntax, and a malformed one fails the computation. Every match is replaced,
// and \1 to \9 in `rewrite` stand for its groups.
Expr RegexReplace(const Expr& text, std::string_view pattern, std::string_view rewrite);
Expr RegexFullMatch(const Expr& text, std::string_view pattern);

// An int64 in [0, buckets), the same on every machine. It is not a cryptographic hash.
Expr StringToHashBucket(const Expr& text, int64_t buckets);

}  // namespace muster
