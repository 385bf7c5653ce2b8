// Arithmetic, comparisons, activations, casts and checks.
#include <cmath>
#include <numbers>

#include "muster/base/support/escape.h"
#include "muster/gpu/lowering/rules.h"

namespace muster::gpu::lowering {
namespace {

using enum Function;

constexpr double kSeluScale = 1.0507009873554805;
constexpr double kSeluLimit = 1.7580993408473769;  // Negative inputs tend to minus this.
constexpr float kDefaultAlpha = 0.2F;

template <Function kFunction>
Value Unary(Value x) {
  return Apply(kFunction, x);
}

template <Function kFunction>
Value Binary(Value x, Value y) {
  return Apply(kFunction, x, y);
}

Value Log1p(Value x) { return Apply(kLog1p, x); }
Value Sign(Value x) { return Select(x > 0, 1, Select(x < 0, -1, x)); }
Value Truncated(Value x) { return Select(x < 0, Apply(kCeil, x), Apply(kFloor, x)); }

// As in TensorFlow, a gradient that is not finite gives NaN even where the unit is off.
Value Gate(Value gradient, Value open) { return gradient * Cast(open, gradient.dtype()); }

// For a large x, whose square would overflow, asinh and acosh are both log(2x).
Value UnlessLarge(Value x, Value otherwise) {
  return Select(x > 0x1p28, Log(x) + std::numbers::ln2, otherwise);
}

Value Asinh(Value x) {
  const Value size = Abs(x);
  return Sign(x) * UnlessLarge(size, Log1p(size + x * x / (1 + Sqrt(1 + x * x))));
}

Value Divisor(const Call& c) {
  if (IsInteger(c.dtype())) c.Check(~Equal(c[1], 0), "integer division by zero");
  return c[1];
}

// Whether truncation rounded the quotient up.
Value WasRoundedUp(Value x, Value y) {
  const Value remainder = x % y;
  return ~Equal(remainder, 0) & ((remainder < 0) ^ (y < 0));
}

Value FloorDiv(const Call& c) {
  const Value quotient = c[0] / Divisor(c);
  if (IsFloating(c.dtype())) return Apply(kFloor, quotient);
  return quotient - Cast(WasRoundedUp(c[0], c[1]), c.dtype());
}

Value IntegerPower(const Call& c) {
  Value base = c[0];
  const Value exponent = c[1];
  c.Check(exponent >= 0, "an integer cannot be raised to a negative power");
  Value result = base.Scalar(1);
  for (size_t bit = 0; bit < 8 * ElementSize(c.dtype()); ++bit) {
    result = Select(Equal((exponent >> bit) & 1, 1), result * base, result);
    base = base * base;
  }
  return result;
}

Value Power(const Call& c) {
  if (IsInteger(c.dtype())) return IntegerPower(c);
  // Variances and the GELU activation ask for these two, and products are far quicker.
  if (const Tensor* const exponent = c.FindConstant(1)) {
    if (*exponent == Tensor::Scalar(2.0F)) return c[0] * c[0];
    if (*exponent == Tensor::Scalar(3.0F)) return c[0] * c[0] * c[0];
  }
  return Pow(c[0], c[1]);
}

// If the shapes do not broadcast, the op was told to answer and not to fail.
Value AreEqual(const Call& c) {
  for (int axis = -1; axis >= -std::min(c[0].rank(), c[1].rank()); --axis) {
    const int64_t first = c[0].dim(axis);
    const int64_t second = c[1].dim(axis);
    if (first != second && first != 1 && second != 1) return c.Filled(0);
  }
  return Equal(c[0], c[1]);
}

Value Convert(const Call& c) {
  const Value x = c[0];
  const DType to = c.dtype();
  if (c.Get<bool>("Truncate") && x.dtype() == DType::kFloat64 && to == DType::kFloat32) {
    constexpr int kDroppedBits = 29;
    const Value bits = (Bitcast(x, DType::kUInt64) >> kDroppedBits) << kDroppedBits;
    return Cast(Select(IsNan(x), x, Bitcast(bits, x.dtype())), to);
  }
  return Cast(x, to);
}

Value AddN(const Call& c) {
  Value sum = c[0];
  for (const Value term : c.Inputs(1, c.num_inputs())) sum = sum + term;
  return sum;
}

// A bound that is NaN clips nothing.
Value Clip(const Call& c) {
  const Value below = Select(c[0] > c[2], c[2], c[0]);
  return Select(below < c[1], c[1], below);
}

// In the first version, a vector of conditions chooses whole rows.
Value SelectRows(const Call& c) {
  return Select(c[0].rank() == 1 ? Along(c[0], 0, c[1].rank()) : c[0], c[1], c[2]);
}

// The message has those of the op's data that are constant text.
Values Assert(const Call& c) {
  constexpr size_t kLongestMessage = 500;
  std::string message;
  for (int i = 1; i < c.num_inputs(); ++i) {
    const Tensor* const data = c.FindConstant(i);
    if (data == nullptr || data->dtype() != DType::kString || data->rank() != 0) continue;
    message += Concat(" [", data->scalar<std::string>(), "]");
  }
  c.Check(c[0],
          "assertion failed:" + internal::EscapeForOneLine(message.substr(0, kLongestMessage)));
  return {};
}

Value CheckNumerics(const Call& c) {
  c.Check(IsFinite(c[0]),
          Concat(Quote(c.Get<std::string>("message")), ": the tensor has Inf or NaN values"));
  return c[0];
}

Rules Arithmetic() {
  return {
      {"Add AddV2", Binary<kAdd>},
      {"Sub", Binary<kSub>},
      {"Mul", Binary<kMul>},
      {"RealDiv", Binary<kDiv>},
      {"Maximum", Binary<kMax>},
      {"Minimum", Binary<kMin>},
      {"Neg", Unary<kNeg>},
      {"Abs", Unary<kAbs>},
      {"Floor", Unary<kFloor>},
      {"Ceil", Unary<kCeil>},
      {"Rint Round", [](Value x) { return IsInteger(x.dtype()) ? x : Apply(kRound, x); }},
      {"Sign", Sign},
      {"AddN", AddN},
      {"ClipByValue", Clip},
      {"Square", [](Value x) { return x * x; }},
      {"SquaredDifference", [](Value x, Value y) { return (x - y) * (x - y); }},
      {"Reciprocal Inv", [](Value x) { return 1 / x; }},
      {"MulNoNan", [](Value x, Value y) { return Select(Equal(y, 0), 0, x * y); }},
      {"DivNoNan", [](Value x, Value y) { return Select(Equal(y, 0), 0, x / y); }},
      {"Xdivy", [](Value x, Value y) { return Select(Equal(x, 0), x, x / y); }},
      {"Div", [](const Call& c) { return c[0] / Divisor(c); }},
      {"TruncateDiv",
       [](const Call& c) {
         return IsInteger(c.dtype()) ? c[0] / Divisor(c) : Truncated(c[0] / c[1]);
       }},
      {"TruncateMod Mod", [](const Call& c) { return c[0] % Divisor(c); }},
      {"FloorDiv", FloorDiv},
      {"FloorMod",
       [](const Call& c) {
         const Value remainder = c[0] % Divisor(c);
         return Select(WasRoundedUp(c[0], c[1]), remainder + c[1], remainder);
       }},
      {"Pow", Power},
  };
}

Rules ElementaryFunctions() {
  return {
      {"Sqrt", Unary<kSqrt>},
      {"Exp", Unary<kExp>},
      {"Expm1", Unary<kExpm1>},
      {"Log", Unary<kLog>},
      {"Log1p", Unary<kLog1p>},
      {"Sin", Unary<kSin>},
      {"Cos", Unary<kCos>},
      {"Tanh", Unary<kTanh>},
      {"Erf", Unary<kErf>},
      {"Erfc", Unary<kErfc>},
      {"Atan2", Binary<kAtan2>},
      {"Rsqrt", [](Value x) { return 1 / Sqrt(x); }},
      {"Xlogy", [](Value x, Value y) { return Select(Equal(x, 0), x, x * Log(y)); }},
      {"Xlog1py", [](Value x, Value y) { return Select(Equal(x, 0), x, x * Log1p(y)); }},
      {"Tan", [](Value x) { return Apply(kSin, x) / Apply(kCos, x); }},
      {"Asin", [](Value x) { return Apply(kAtan2, x, Sqrt((1 - x) * (1 + x))); }},
      {"Acos", [](Value x) { return Apply(kAtan2, Sqrt((1 - x) * (1 + x)), x); }},
      {"Atan", [](Value x) { return Apply(kAtan2, x, 1); }},
      {"Sinh", [](Value x) { return (Apply(kExpm1, x) - Apply(kExpm1, -x)) / 2; }},
      {"Cosh", [](Value x) { return (Exp(x) + Exp(-x)) / 2; }},
      {"Asinh", Asinh},
      {"Acosh", [](Value x) { return UnlessLarge(x, Log1p(x - 1 + Sqrt(x - 1) * Sqrt(x + 1))); }},
      {"Atanh", [](Value x) { return (Log1p(x) - Log1p(-x)) / 2; }},
      {"TanhGrad", [](Value y, Value dy) { return dy * (1 - y * y); }},
      {"SigmoidGrad", [](Value y, Value dy) { return dy * y * (1 - y); }},
      // These functions have poles, at which a gradient of 0 stays 0.
      {"SqrtGrad", [](Value y, Value dy) { return Select(Equal(dy, 0), 0, 0.5 * dy / y); }},
      {"RsqrtGrad",
       [](Value y, Value dy) { return Select(Equal(dy, 0), 0, -0.5 * (dy * y) * (y * y)); }},
      {"ReciprocalGrad InvGrad",
       [](Value y, Value dy) { return Select(Equal(dy, 0), 0, -(y * y) * dy); }},
  };
}

Rules Activations() {
  return {
      {"Sigmoid", Sigmoid},
      {"Relu", [](Value x) { return Select(x < 0, 0, x); }},
      {"Relu6", [](Value x) { return Select(x > 6, 6, Select(x < 0, 0, x)); }},
      {"LeakyRelu",
       [](const Call& c) { return Select(c[0] > 0, c[0], c[0] * c.Get("alpha", kDefaultAlpha)); }},
      {"Elu", [](Value x) { return Select(x < 0, Exp(x) - 1, x); }},
      {"Selu", [](Value x) { return Select(x < 0, kSeluLimit * (Exp(x) - 1), kSeluScale * x); }},
      {"Softplus", [](Value x) { return Max(x, 0) + Log1p(Exp(-Abs(x))); }},
      {"Softsign", [](Value x) { return x / (Abs(x) + 1); }},
      {"ReluGrad",
       [](const Call& c) {
         return c.Get<bool>("_off_is_zero") ? Select(c[1] <= 0, 0, c[0]) : Gate(c[0], c[1] > 0);
       }},
      {"Relu6Grad", [](Value dy, Value x) { return Gate(dy, (x > 0) & (x < 6)); }},
      {"LeakyReluGrad",
       [](const Call& c) { return Select(c[1] > 0, c[0], c[0] * c.Get("alpha", kDefaultAlpha)); }},
      {"EluGrad", [](Value dy, Value y) { return Select(y < 0, (y + 1) * dy, dy); }},
      {"SeluGrad",
       [](Value dy, Value y) { return dy * Select(y < 0, y + kSeluLimit, kSeluScale); }},
      {"SoftplusGrad", [](Value dy, Value x) { return dy / (Exp(-x) + 1); }},
      {"SoftsignGrad", [](Value dy, Value x) { return dy / ((Abs(x) + 1) * (Abs(x) + 1)); }},
  };
}

Rules Logic() {
  return {
      {"Equal", AreEqual},
      {"NotEqual", [](const Call& c) { return ~AreEqual(c); }},
      {"Less", Binary<kLess>},
      {"LessEqual", Binary<kLessEqual>},
      {"Greater", [](Value x, Value y) { return x > y; }},
      {"GreaterEqual", [](Value x, Value y) { return x >= y; }},
      {"IsFinite", IsFinite},
      {"IsNan", IsNan},
      {"IsInf", [](Value x) { return Equal(Abs(x), kInfinity); }},
      {"LogicalAnd BitwiseAnd", Binary<kAnd>},
      {"LogicalOr BitwiseOr", Binary<kOr>},
      {"LogicalNot Invert", Unary<kNot>},
      {"BitwiseXor", Binary<kXor>},
      {"LeftShift", Binary<kShiftLeft>},
      {"RightShift", Binary<kShiftRight>},
      {"Select", SelectRows},
      {"SelectV2", [](const Call& c) { return Select(c[0], c[1], c[2]); }},
      {"Cast", Convert},
      {"Bitcast", [](const Call& c) { return Bitcast(c[0], c.dtype()); }},
      {"Assert", Assert},
      {"CheckNumerics CheckNumericsV2", CheckNumerics},
  };
}

}  // namespace

Rules ElementwiseRules() {
  Rules rules;
  for (const Rules& part : {Arithmetic(), ElementaryFunctions(), Activations(), Logic()}) {
    rules.insert(rules.end(), part.begin(), part.end());
  }
  return rules;
}

}  // namespace muster::gpu::lowering
