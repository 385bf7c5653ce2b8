// Checks and small helpers that the operators share. Each error names the operator `op`.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "muster/builder/internal/operation.h"

namespace muster::internal {

// The dtypes that an operator takes.
struct DTypeClass {
  std::string_view description;
  bool (*contains)(DType);
};

inline constexpr DTypeClass kAnyDType{"any dtype", [](DType d) { return ElementSize(d) > 0; }};
inline constexpr DTypeClass kPlainDType{"numbers or bools", IsPlain};
inline constexpr DTypeClass kNumericDType{"numbers", IsNumeric};
inline constexpr DTypeClass kFloatingDType{"floating-point numbers", IsFloating};
inline constexpr DTypeClass kIntegerDType{"integers", IsInteger};
inline constexpr DTypeClass kRealDType{"real numbers",
                                       [](DType d) { return IsInteger(d) || IsFloating(d); }};
inline constexpr DTypeClass kSignedDType{
    "signed numbers", [](DType d) { return IsNumeric(d) && !IsUnsignedInteger(d); }};
inline constexpr DTypeClass kInexactDType{"floating-point or complex numbers",
                                          [](DType d) { return IsFloating(d) || IsComplex(d); }};
inline constexpr DTypeClass kIndexDType{
    "int32 or int64", [](DType d) { return d == DType::kInt32 || d == DType::kInt64; }};
inline constexpr DTypeClass kBoolDType{"bools", [](DType d) { return d == DType::kBool; }};

// `x` must be a tensor of such a dtype; for the second, of known rank too.
absl::Status CheckTensor(std::string_view op, const Expr& x, const DTypeClass& dtypes);
absl::Status CheckRanked(std::string_view op, const Expr& x, const DTypeClass& dtypes);

// Each leaf of the type must be a tensor of such a dtype; for the second, of fully known shape too.
absl::Status CheckLeaves(std::string_view op, const Type& type, const DTypeClass& dtypes);
absl::Status CheckKnownLeaves(std::string_view op, const Type& type, const DTypeClass& dtypes);

// Two tensors of one dtype in the class, once plain numbers have adopted the other's.
absl::StatusOr<std::pair<Expr, Expr>> MatchOperands(std::string_view op, const Expr& a,
                                                    const Expr& b, const DTypeClass& dtypes);

// "op: cannot combine A and B: reason".
absl::Status CannotCombine(std::string_view op, const Expr& a, const Expr& b,
                           std::string_view reason);

// Nothing if the shapes cannot be broadcast together.
std::optional<PartialShape> BroadcastStatically(const PartialShape& a, const PartialShape& b);

// The size that both stand for, or nothing if both are known and differ.
std::optional<int64_t> MergeSizes(int64_t a, int64_t b);

// The axis counted from the front, where -1 is the last of `rank`.
absl::StatusOr<int> ResolveAxis(std::string_view op, const Expr& x, int axis, int rank);

inline int RankOf(const Expr& x) { return x.shape().sizes().rank(); }
inline int64_t SizeAt(const Expr& x, int axis) { return x.shape().sizes()[axis]; }

// An int32 vector, or a failure if a number does not fit.
Expr Int32Vector(std::span<const int64_t> numbers);

// Whether two types of one structure have the same names. Names decide the order of a dataset's
// components, so unlike a tuple a sequence cannot simply be said to have gained them.
bool SameNames(const Type& a, const Type& b);

// The most exact type that accepts both, or nothing if they differ in more than shapes and names
// that one of them lacks.
std::optional<Type> GeneralizeTypes(const Type& a, const Type& b);

// The type with each tensor's shape replaced by reshape(shape).
Type MapShapes(const Type& type, const std::function<PartialShape(const PartialShape&)>& reshape);

// The type with a new first axis on each tensor.
Type Stacked(const Type& type, int64_t count);

// The attribute that lists the dtypes of these wires, or their shapes.
Attr DTypesAttr(std::span<const Wire> wires);
Attr ShapesAttr(std::span<const Wire> wires);

// The leaves of a sequence's element, in the order in which a dataset has them.
std::vector<Wire> Components(const Expr& element);

// An op with the attribute T, on each leaf. The binary one broadcasts, and gives `result` or else
// the operands' dtype. `name` is the operator's, for errors.
Expr EmitUnary(std::string_view name, std::string_view op, const Expr& x, const DTypeClass& dtypes,
               const Attrs& attrs = {});
Expr EmitBinary(std::string_view name, std::string_view op, const Expr& a, const Expr& b,
                const DTypeClass& dtypes, std::optional<DType> result = std::nullopt);

// Applies `combine` to matching leaves, or to one tensor and each leaf of a tuple.
Expr ZipLeaves(std::string_view op, const Expr& a, const Expr& b,
               const std::function<Expr(const Expr&, const Expr&)>& combine);

}  // namespace muster::internal
