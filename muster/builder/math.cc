#include "muster/builder/math.h"

#include "muster/builder/internal/operands.h"

namespace muster {
namespace {

using internal::CannotCombine;
using internal::CheckRanked;
using internal::CheckTensor;
using internal::DTypeClass;
using internal::Emit;
using internal::EmitBinary;
using internal::kAnyDType;
using internal::kBoolDType;
using internal::kFloatingDType;
using internal::kInexactDType;
using internal::kNumericDType;
using internal::kRealDType;
using internal::kSignedDType;
using internal::RankOf;
using internal::SizeAt;

constexpr DType kBool = DType::kBool;

Expr Unary(std::string_view op, const Expr& x, const DTypeClass& dtypes) {
  return internal::EmitUnary(op, op, x, dtypes);
}

// Whether a + b adds a vector to each row, for which there is an op that fuses better.
bool IsBiasAddition(const Expr& a, const Expr& b) {
  return IsFloating(a.dtype()) && a.dtype() == b.dtype() && RankOf(a) >= 2 && RankOf(b) == 1 &&
         b.shape().fully_known() && SizeAt(a, RankOf(a) - 1) == SizeAt(b, 0);
}

Expr ReduceTensor(std::string_view op, const Expr& x, const std::vector<int>& axes, bool keep_axes,
                  const DTypeClass& dtypes) {
  MUSTER_RETURN_IF_ERROR(CheckRanked(op, x, dtypes));
  std::vector<bool> reduced(RankOf(x), axes.empty());
  for (const int given : axes) {
    MUSTER_ASSIGN_OR_RETURN(const int axis, internal::ResolveAxis(op, x, given, RankOf(x)));
    if (reduced[axis])
      return InvalidArgument(op, ": axis ", axis, " of ", x.type(), " is repeated");
    reduced[axis] = true;
  }
  Shape positions;
  Shape sizes;
  for (int axis = 0; axis < RankOf(x); ++axis) {
    if (reduced[axis]) positions.push_back(axis);
    if (!reduced[axis] || keep_axes) sizes.push_back(reduced[axis] ? 1 : SizeAt(x, axis));
  }
  if (positions.empty()) return x;
  Attrs attrs{{"Tidx", DType::kInt32}, {"keep_dims", keep_axes}};
  if (x.dtype() != kBool) attrs["T"] = x.dtype();
  return Emit(op, {x, internal::Int32Vector(positions)}, attrs, Type::Tensor(x.dtype(), sizes));
}

Expr ReduceLeaves(std::string_view op, const Expr& x, const std::vector<int>& axes, bool keep_axes,
                  const DTypeClass& dtypes) {
  return MapLeaves(
      x, [&](const Expr& leaf) { return ReduceTensor(op, leaf, axes, keep_axes, dtypes); });
}

Expr ArgExtreme(std::string_view op, const Expr& x, int given_axis) {
  MUSTER_RETURN_IF_ERROR(CheckRanked(op, x, kRealDType));
  MUSTER_ASSIGN_OR_RETURN(const int axis, internal::ResolveAxis(op, x, given_axis, RankOf(x)));
  Shape sizes = x.shape().sizes();
  sizes.erase(sizes.begin() + axis);
  return Emit(op, {x, axis},
              {{"T", x.dtype()}, {"Tidx", DType::kInt32}, {"output_type", DType::kInt32}},
              Type::Tensor(DType::kInt32, sizes));
}

}  // namespace

Expr operator+(const Expr& a, const Expr& b) {
  return internal::ZipLeaves("operator +", a, b, [](const Expr& left, const Expr& right) {
    if (!IsBiasAddition(left, right)) {
      return EmitBinary("operator +", "AddV2", left, right, kNumericDType);
    }
    return Emit("BiasAdd", {left, right}, {{"T", left.dtype()}, {"data_format", "NHWC"}},
                left.type());
  });
}
Expr operator-(const Expr& a, const Expr& b) {
  return EmitBinary("operator -", "Sub", a, b, kNumericDType);
}
Expr operator*(const Expr& a, const Expr& b) {
  return EmitBinary("operator *", "Mul", a, b, kNumericDType);
}
Expr operator/(const Expr& a, const Expr& b) {
  return EmitBinary("operator /", "RealDiv", a, b, kInexactDType);
}
Expr operator%(const Expr& a, const Expr& b) {
  return EmitBinary("operator %", "FloorMod", a, b, kRealDType);
}
Expr operator<(const Expr& a, const Expr& b) {
  return EmitBinary("operator <", "Less", a, b, kRealDType, kBool);
}
Expr operator<=(const Expr& a, const Expr& b) {
  return EmitBinary("operator <=", "LessEqual", a, b, kRealDType, kBool);
}
Expr operator>(const Expr& a, const Expr& b) {
  return EmitBinary("operator >", "Greater", a, b, kRealDType, kBool);
}
Expr operator>=(const Expr& a, const Expr& b) {
  return EmitBinary("operator >=", "GreaterEqual", a, b, kRealDType, kBool);
}
Expr operator&&(const Expr& a, const Expr& b) {
  return EmitBinary("operator &&", "LogicalAnd", a, b, kBoolDType);
}
Expr operator||(const Expr& a, const Expr& b) {
  return EmitBinary("operator ||", "LogicalOr", a, b, kBoolDType);
}
Expr Expr::operator-() const {
  return internal::EmitUnary("operator -", "Neg", *this, kSignedDType);
}
Expr Expr::operator!() const {
  return MapLeaves(*this, [](const Expr& leaf) -> Expr {
    MUSTER_RETURN_IF_ERROR(CheckTensor("operator !", leaf, kBoolDType));
    return Emit("LogicalNot", {leaf}, {}, leaf.type());
  });
}

Expr Abs(const Expr& x) {
  constexpr DTypeClass kSignedReal{"signed real numbers",
                                   [](DType d) { return IsSignedInteger(d) || IsFloating(d); }};
  return Unary("Abs", x, kSignedReal);
}
Expr Sign(const Expr& x) { return Unary("Sign", x, kSignedDType); }
Expr Square(const Expr& x) { return Unary("Square", x, kNumericDType); }
Expr Sqrt(const Expr& x) { return Unary("Sqrt", x, kInexactDType); }
Expr Rsqrt(const Expr& x) { return Unary("Rsqrt", x, kInexactDType); }
Expr Exp(const Expr& x) { return Unary("Exp", x, kInexactDType); }
Expr Expm1(const Expr& x) { return Unary("Expm1", x, kInexactDType); }
Expr Log(const Expr& x) { return Unary("Log", x, kInexactDType); }
Expr Log1p(const Expr& x) { return Unary("Log1p", x, kInexactDType); }
Expr Sin(const Expr& x) { return Unary("Sin", x, kInexactDType); }
Expr Cos(const Expr& x) { return Unary("Cos", x, kInexactDType); }
Expr Erf(const Expr& x) { return Unary("Erf", x, kFloatingDType); }
Expr Floor(const Expr& x) { return Unary("Floor", x, kFloatingDType); }
Expr Ceil(const Expr& x) { return Unary("Ceil", x, kFloatingDType); }
Expr Round(const Expr& x) { return Unary("Round", x, kFloatingDType); }

Expr IsFinite(const Expr& x) {
  return MapLeaves(x, [](const Expr& leaf) -> Expr {
    MUSTER_RETURN_IF_ERROR(CheckTensor("IsFinite", leaf, kFloatingDType));
    return Emit("IsFinite", {leaf}, {{"T", leaf.dtype()}}, Type::Tensor(kBool, leaf.shape()));
  });
}

Expr Cast(const Expr& x, DType dtype) {
  return MapLeaves(x, [&](const Expr& leaf) -> Expr {
    MUSTER_RETURN_IF_ERROR(CheckTensor("Cast", leaf, internal::kPlainDType));
    if (!IsPlain(dtype))
      return InvalidArgument("Cast: cannot convert ", leaf.type(), " to ", dtype);
    // A plain number must not pass through float32, nor stay free to change its dtype.
    const Expr from = IsInteger(dtype) ? leaf : internal::Adopt("Cast", leaf, dtype);
    if (from.dtype() == dtype) return internal::Retype(from, from.type());
    return Emit("Cast", {from}, {{"SrcT", from.dtype()}, {"DstT", dtype}, {"Truncate", false}},
                Type::Tensor(dtype, from.shape()));
  });
}

Expr Pow(const Expr& base, const Expr& exponent) {
  return EmitBinary("Pow", "Pow", base, exponent, kSignedDType);
}
Expr Minimum(const Expr& a, const Expr& b) {
  return EmitBinary("Minimum", "Minimum", a, b, kRealDType);
}
Expr Maximum(const Expr& a, const Expr& b) {
  return EmitBinary("Maximum", "Maximum", a, b, kRealDType);
}
Expr Clip(const Expr& x, const Expr& low, const Expr& high) {
  return EmitBinary("Clip", "Minimum", EmitBinary("Clip", "Maximum", x, low, kRealDType), high,
                    kRealDType);
}
Expr FloorDivide(const Expr& a, const Expr& b) {
  return EmitBinary("FloorDivide", "FloorDiv", a, b, kRealDType);
}
Expr DivideOrZero(const Expr& a, const Expr& b) {
  return EmitBinary("DivideOrZero", "DivNoNan", a, b, kInexactDType);
}
Expr Equal(const Expr& a, const Expr& b) {
  return EmitBinary("Equal", "Equal", a, b, kAnyDType, kBool);
}
Expr NotEqual(const Expr& a, const Expr& b) {
  return EmitBinary("NotEqual", "NotEqual", a, b, kAnyDType, kBool);
}

Expr Where(const Expr& condition, const Expr& a, const Expr& b) {
  MUSTER_RETURN_IF_ERROR(CheckTensor("Where", condition, kBoolDType));
  return internal::ZipLeaves("Where", a, b, [&](const Expr& left, const Expr& right) -> Expr {
    MUSTER_ASSIGN_OR_RETURN(const auto both,
                            internal::MatchOperands("Where", left, right, kAnyDType));
    const auto values = internal::BroadcastStatically(left.shape(), right.shape());
    if (!values) return CannotCombine("Where", left, right, "the shapes do not broadcast");
    const auto shape = internal::BroadcastStatically(condition.shape(), *values);
    if (!shape) {
      return InvalidArgument("Where: the condition ", condition.type(), " does not broadcast with ",
                             left.type(), " and ", right.type());
    }
    const DType dtype = both.first.dtype();
    return Emit("SelectV2", {condition, both.first, both.second}, {{"T", dtype}},
                Type::Tensor(dtype, *shape));
  });
}

Expr Sum(const Expr& x, const std::vector<int>& axes, bool keep_axes) {
  return ReduceLeaves("Sum", x, axes, keep_axes, kNumericDType);
}
Expr Mean(const Expr& x, const std::vector<int>& axes, bool keep_axes) {
  return ReduceLeaves("Mean", x, axes, keep_axes, kInexactDType);
}
Expr Min(const Expr& x, const std::vector<int>& axes, bool keep_axes) {
  return ReduceLeaves("Min", x, axes, keep_axes, kRealDType);
}
Expr Max(const Expr& x, const std::vector<int>& axes, bool keep_axes) {
  return ReduceLeaves("Max", x, axes, keep_axes, kRealDType);
}
Expr All(const Expr& x, const std::vector<int>& axes, bool keep_axes) {
  return ReduceLeaves("All", x, axes, keep_axes, kBoolDType);
}
Expr Any(const Expr& x, const std::vector<int>& axes, bool keep_axes) {
  return ReduceLeaves("Any", x, axes, keep_axes, kBoolDType);
}
Expr ArgMax(const Expr& x, int axis) { return ArgExtreme("ArgMax", x, axis); }
Expr ArgMin(const Expr& x, int axis) { return ArgExtreme("ArgMin", x, axis); }

Expr MatMul(const Expr& a, const Expr& b, MatMulOptions options) {
  MUSTER_RETURN_IF_ERROR(internal::MatchOperands("MatMul", a, b, kSignedDType).status());
  const int a_batch = RankOf(a) - 2;
  const int b_batch = RankOf(b) - 2;
  if (a_batch < 0 || b_batch < 0)
    return CannotCombine("MatMul", a, b, "each needs two axes or more");
  const int a_rows = options.transpose_a ? 1 : 0;
  const int b_rows = options.transpose_b ? 1 : 0;
  if (!internal::MergeSizes(SizeAt(a, a_batch + 1 - a_rows), SizeAt(b, b_batch + b_rows))) {
    return CannotCombine("MatMul", a, b, "the inner sizes differ");
  }
  const auto batch = internal::BroadcastStatically(a.shape().sizes().Axes(0, a_batch),
                                                   b.shape().sizes().Axes(0, b_batch));
  if (!batch) return CannotCombine("MatMul", a, b, "the leading axes do not broadcast");
  Shape sizes = batch->sizes();
  sizes.insert(sizes.end(), {SizeAt(a, a_batch + a_rows), SizeAt(b, b_batch + 1 - b_rows)});
  const Type result = Type::Tensor(a.dtype(), sizes);
  if (sizes.rank() == 2) {
    return Emit("MatMul", {a, b},
                {{"T", a.dtype()},
                 {"transpose_a", options.transpose_a},
                 {"transpose_b", options.transpose_b}},
                result);
  }
  // This op conjugates what it transposes.
  if (IsComplex(a.dtype()) && (options.transpose_a || options.transpose_b)) {
    return CannotCombine("MatMul", a, b, "use Transpose on a batch of complex matrices");
  }
  return Emit("BatchMatMulV2", {a, b},
              {{"T", a.dtype()}, {"adj_x", options.transpose_a}, {"adj_y", options.transpose_b}},
              result);
}

}  // namespace muster
