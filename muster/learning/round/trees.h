// Nested tuples of expressions or of tensors, as lists of their leaves.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "muster/builder/expr.h"

namespace muster::internal {

// Depth first. A failed expression is its own leaf.
std::vector<Expr> Flatten(const Expr& tree);
std::vector<Tensor> Flatten(const Value& tree);

// The inverse, with the structure and names of `type`, which must have that many leaves.
Expr Unflatten(const Type& type, std::span<const Expr> leaves);
Value Unflatten(const Type& type, std::span<const Tensor> leaves);

// The leaves as one tuple, and back. An executor pays for each nested tuple that a client takes or
// gives, which for a small client is a tenth of its time.
Expr Packed(const Expr& tree);
inline Expr Unpacked(const Type& type, const Expr& packed) {
  return Unflatten(type, Flatten(packed));
}

// The path of each leaf, as in "0.kernel".
std::vector<std::string> LeafNames(const Type& type);

// The type of tensors in any tuple.
Type TypeOf(const Value& tree);

// The bytes of tensors whose shapes are known.
int64_t ByteSize(const Type& type);

// `x` with the names and shapes of `type`. Elements are matched by name where both have names.
// Fails, calling it `role`, if it does not fit.
Expr Conformed(std::string_view role, const Expr& x, const Type& type);

// `x`, or a failure unless its leaves are tensors of known shapes and of dtypes that pass the test.
Expr OfKnownShapes(std::string_view role, const Expr& x, bool (*accepts)(DType),
                   std::string_view dtypes);

// The same for a state, which may be of any numbers or bools.
inline Expr StateOf(std::string_view role, const Expr& state) {
  return OfKnownShapes(role, state, IsPlain, "numbers or bools");
}

// Whether no floating leaf holds NaN or infinity.
Expr AllFinite(const Expr& tree);

}  // namespace muster::internal
