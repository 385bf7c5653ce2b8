#include "muster/builder/internal/gradient_rules.h"

#include <cmath>
#include <numbers>

#include "muster/builder/array.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/internal/shapes.h"
#include "muster/builder/math.h"

namespace muster::internal {
namespace {

using B = const Backward&;

Expr UnbroadcastAtRunTime(const Expr& gradient, const Expr& x) {
  const Expr sizes = ShapeOf(x);
  const Type list = Type::Tensor(DType::kInt32, {PartialShape::kUnknown});
  const Expr axes = Emit("BroadcastGradientArgs", {sizes, ShapeOf(gradient)},
                         {{"T", DType::kInt32}}, Type::Tuple({list, list}))[0];
  const Expr sum = Emit("Sum", {gradient, axes},
                        {{"T", x.dtype()}, {"Tidx", DType::kInt32}, {"keep_dims", true}},
                        Type::Tensor(x.dtype(), PartialShape::UnknownRank()));
  return EmitReshape(sum, sizes, x.shape());
}

// For an op with two operands that broadcast.
Expr ToOperand(B b, const Expr& gradient) {
  return Unbroadcast(gradient, b.x(), b.inputs[1 - b.index].shape());
}

// Where the operands are equal, the first takes the gradient.
Expr ToChosen(B b, const Expr& first_chosen) {
  return ToOperand(
      b, b.index == 0 ? Where(first_chosen, b.gradient, 0) : Where(first_chosen, 0, b.gradient));
}

template <Expr (*Divide)(const Expr&, const Expr&)>
Expr Quotient(B b) {
  const Expr scaled = Divide(b.gradient, b.inputs[1]);
  return ToOperand(b, b.index == 0 ? scaled : -(scaled * b.y()));
}
Expr DivideExactly(const Expr& a, const Expr& b) { return a / b; }

Expr Power(B b) {
  const Expr& base = b.inputs[0];
  const Expr& exponent = b.inputs[1];
  if (b.index == 0) return ToOperand(b, b.gradient * exponent * Pow(base, exponent - 1));
  return ToOperand(b, b.gradient * b.y() * Log(Where(base > 0, base, 1)));
}

Expr Selection(B b) {
  const Expr& condition = b.inputs[0];
  const Expr chosen =
      b.index == 1 ? Where(condition, b.gradient, 0) : Where(condition, 0, b.gradient);
  const auto others = BroadcastStatically(condition.shape(), b.inputs[3 - b.index].shape());
  return Unbroadcast(chosen, b.x(), others.value_or(PartialShape::UnknownRank()));
}

Expr Flat(B b) { return ZerosLike(b.x()); }

}  // namespace

Expr Unbroadcast(const Expr& gradient, const Expr& x, const PartialShape& other) {
  if (other == PartialShape()) return gradient;
  if (!x.shape().has_rank() || !other.has_rank()) return UnbroadcastAtRunTime(gradient, x);
  const int rank = std::max(RankOf(x), other.sizes().rank());
  std::vector<int> added;
  std::vector<int> stretched;
  for (int axis = 0; axis < rank; ++axis) {
    const int own = axis - (rank - RankOf(x));
    const int theirs = axis - (rank - other.sizes().rank());
    if (own < 0) {
      added.push_back(axis);
    } else if (theirs >= 0 && other.sizes()[theirs] != 1) {
      if (SizeAt(x, own) == PartialShape::kUnknown) return UnbroadcastAtRunTime(gradient, x);
      if (SizeAt(x, own) == 1) stretched.push_back(own);
    }
  }
  const Expr trimmed = added.empty() ? gradient : Sum(gradient, added);
  return stretched.empty() ? trimmed : Sum(trimmed, stretched, /*keep_axes=*/true);
}

GradientRules ElementwiseGradients() {
  return {
      {"AddV2", [](B b) { return ToOperand(b, b.gradient); }},
      {"Sub",
       [](B b) { return b.index == 0 ? ToOperand(b, b.gradient) : -ToOperand(b, b.gradient); }},
      {"Mul", [](B b) { return ToOperand(b, b.gradient * b.inputs[1 - b.index]); }},
      {"RealDiv", Quotient<DivideExactly>},
      {"DivNoNan", Quotient<DivideOrZero>},
      {"FloorMod",
       [](B b) {
         return ToOperand(
             b, b.index == 0 ? b.gradient : -b.gradient * FloorDivide(b.inputs[0], b.inputs[1]));
       }},
      {"Pow", Power},
      {"Minimum", [](B b) { return ToChosen(b, b.inputs[0] <= b.inputs[1]); }},
      {"Maximum", [](B b) { return ToChosen(b, b.inputs[0] >= b.inputs[1]); }},
      {"SelectV2", Selection},
      {"Neg", [](B b) { return -b.gradient; }},
      {"Abs", [](B b) { return b.gradient * Sign(b.x()); }},
      {"Square", [](B b) { return b.gradient * (2 * b.x()); }},
      {"Sqrt", [](B b) { return 0.5 * b.gradient / b.y(); }},
      {"Rsqrt", [](B b) { return -0.5 * b.gradient * b.y() * Square(b.y()); }},
      {"Exp", [](B b) { return b.gradient * b.y(); }},
      {"Expm1", [](B b) { return b.gradient * Exp(b.x()); }},
      {"Log", [](B b) { return b.gradient / b.x(); }},
      {"Log1p", [](B b) { return b.gradient / (1 + b.x()); }},
      {"Sin", [](B b) { return b.gradient * Cos(b.x()); }},
      {"Cos", [](B b) { return -b.gradient * Sin(b.x()); }},
      {"Erf",
       [](B b) { return b.gradient * (2 * std::numbers::inv_sqrtpi) * Exp(-Square(b.x())); }},
      {"Cast", [](B b) { return Cast(b.gradient, b.x().dtype()); }},
      {"Sign", Flat},
      {"Floor", Flat},
      {"Ceil", Flat},
      {"Round", Flat},
      {"FloorDiv", Flat},
      {"ZerosLike", Flat},
  };
}

GradientRule FindGradientRule(const Operation& operation) {
  static const auto* const rules = [] {
    auto* const all = new GradientRules(ElementwiseGradients());
    all->merge(ArrayGradients());
    all->merge(NetworkGradients());
    return all;
  }();
  // The rules are those of real numbers.
  const bool complex = std::ranges::any_of(operation.inputs, [](const Wire& input) {
    return input.type.is_tensor() && IsComplex(input.type.dtype());
  });
  const auto found = rules->find(operation.op);
  return operation.raw || complex || found == rules->end() ? nullptr : found->second;
}

}  // namespace muster::internal
