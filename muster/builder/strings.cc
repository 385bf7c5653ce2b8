#include "muster/builder/strings.h"

#include <optional>
#include <string>

#include "muster/builder/array.h"
#include "muster/builder/internal/operands.h"

namespace muster {
namespace {

using internal::CheckTensor;
using internal::Emit;
using internal::RankOf;

constexpr DType kString = DType::kString;
constexpr DType kInt64 = DType::kInt64;
constexpr int64_t kUnknown = PartialShape::kUnknown;
constexpr internal::DTypeClass kStrings{"strings", [](DType d) { return d == kString; }};

// `name` is the builder's, for errors.
Expr OnEachString(std::string_view name, std::string_view op, const Expr& text, const Attrs& attrs,
                  DType result = kString) {
  return MapLeaves(text, [&](const Expr& leaf) -> Expr {
    MUSTER_RETURN_IF_ERROR(CheckTensor(name, leaf, kStrings));
    return Emit(op, {leaf}, attrs, Type::Tensor(result, leaf.shape()));
  });
}

}  // namespace

Expr AsString(const Expr& x, int precision) {
  constexpr internal::DTypeClass kPrintable{"real numbers or bools",
                                            [](DType d) { return IsPlain(d) && !IsComplex(d); }};
  if (precision < 0) return InvalidArgument("AsString: the precision is ", precision);
  return MapLeaves(x, [&](const Expr& leaf) -> Expr {
    MUSTER_RETURN_IF_ERROR(CheckTensor("AsString", leaf, kPrintable));
    Attrs attrs{{"T", leaf.dtype()}};
    if (IsFloating(leaf.dtype())) attrs["precision"] = precision;
    return Emit("AsString", {leaf}, std::move(attrs), Type::Tensor(kString, leaf.shape()));
  });
}

Expr StringToNumber(const Expr& text, DType dtype) {
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64 &&
      !internal::kIndexDType.contains(dtype)) {
    return InvalidArgument("StringToNumber: it gives float32, float64, int32 or int64, not ",
                           dtype);
  }
  return OnEachString("StringToNumber", "StringToNumber", text, {{"out_type", dtype}}, dtype);
}

Expr StringLength(const Expr& text) {
  return OnEachString("StringLength", "StringLength", text, {{"unit", "UTF8_CHAR"}}, DType::kInt32);
}

Expr StringLower(const Expr& text) {
  return OnEachString("StringLower", "StringLower", text, {{"encoding", "utf-8"}});
}

Expr StringUpper(const Expr& text) {
  return OnEachString("StringUpper", "StringUpper", text, {{"encoding", "utf-8"}});
}

Expr StringStrip(const Expr& text) { return OnEachString("StringStrip", "StringStrip", text, {}); }

Expr Substring(const Expr& text, const Expr& start, const Expr& length) {
  constexpr std::string_view kOp = "Substring";
  MUSTER_ASSIGN_OR_RETURN(const auto range,
                          internal::MatchOperands(kOp, start, length, internal::kIndexDType));
  if (start.shape() != PartialShape() || length.shape() != PartialShape()) {
    return internal::CannotCombine(kOp, start, length, "both must be scalars");
  }
  return MapLeaves(text, [&](const Expr& leaf) -> Expr {
    MUSTER_RETURN_IF_ERROR(CheckTensor(kOp, leaf, kStrings));
    return Emit("Substr", {leaf, range.first, range.second},
                {{"T", range.first.dtype()}, {"unit", "UTF8_CHAR"}}, leaf.type());
  });
}

Expr StringJoin(const std::vector<Expr>& parts, std::string_view separator) {
  constexpr std::string_view kOp = "StringJoin";
  if (parts.empty()) return InvalidArgument(kOp, ": there are no tensors to join");
  // A part of unknown rank may be a scalar, so it says nothing about the others.
  std::optional<PartialShape> shape;
  bool any_unknown_rank = false;
  for (const Expr& part : parts) {
    MUSTER_RETURN_IF_ERROR(CheckTensor(kOp, part, kStrings));
    any_unknown_rank |= !part.shape().has_rank();
    if (RankOf(part) == 0) continue;
    const PartialShape earlier = shape.value_or(part.shape());
    shape = earlier.Merge(part.shape());
    if (!shape) {
      return InvalidArgument(kOp, ": the shapes ", earlier, " and ", part.shape(), " differ");
    }
  }
  if (!shape) shape = any_unknown_rank ? PartialShape::UnknownRank() : PartialShape();
  return Emit(kOp, parts, {{"N", std::ssize(parts)}, {"separator", std::string(separator)}},
              Type::Tensor(kString, *shape));
}

Expr ReduceJoin(const Expr& text, int axis, std::string_view separator) {
  constexpr std::string_view kOp = "ReduceJoin";
  MUSTER_RETURN_IF_ERROR(internal::CheckRanked(kOp, text, kStrings));
  MUSTER_ASSIGN_OR_RETURN(axis, internal::ResolveAxis(kOp, text, axis, RankOf(text)));
  Shape sizes = text.shape().sizes();
  sizes.erase(sizes.begin() + axis);
  return Emit(kOp, {text, axis}, {{"separator", std::string(separator)}},
              Type::Tensor(kString, sizes));
}

Expr StringSplit(const Expr& text, std::string_view separator) {
  MUSTER_RETURN_IF_ERROR(internal::CheckRanked("StringSplit", text, kStrings));
  // The op takes a vector, and gives a sparse matrix: its indices, its values and its shape.
  const Expr sparse =
      Emit("StringSplitV2", {Reshape(text, {-1}), Constant(std::string(separator))}, {},
           Type::Tuple({Type::Tensor(kInt64, {kUnknown, 2}), Type::Tensor(kString, {kUnknown}),
                        Type::Tensor(kInt64, {2})}));
  const Expr rows =
      Emit("SparseToDense", {sparse[0], sparse[2], sparse[1], Constant("")},
           {{"T", kString}, {"Tindices", kInt64}}, Type::Tensor(kString, {kUnknown, kUnknown}));
  std::vector<Expr> sizes;
  for (int axis = 0; axis < RankOf(text); ++axis) sizes.push_back(SizeAlong(text, axis));
  sizes.push_back(SizeAlong(rows, 1));
  return Reshape(rows, Sizes(sizes));
}

Expr RegexReplace(const Expr& text, std::string_view pattern, std::string_view rewrite) {
  return OnEachString("RegexReplace", "StaticRegexReplace", text,
                      {{"pattern", std::string(pattern)}, {"rewrite", std::string(rewrite)}});
}

Expr RegexFullMatch(const Expr& text, std::string_view pattern) {
  return OnEachString("RegexFullMatch", "StaticRegexFullMatch", text,
                      {{"pattern", std::string(pattern)}}, DType::kBool);
}

Expr StringToHashBucket(const Expr& text, int64_t buckets) {
  if (buckets < 1) return InvalidArgument("StringToHashBucket: there are ", buckets, " buckets");
  return OnEachString("StringToHashBucket", "StringToHashBucketFast", text,
                      {{"num_buckets", buckets}}, kInt64);
}

}  // namespace muster
