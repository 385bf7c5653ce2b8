// Sums, products, signs, rounding, and the parts of complex numbers.
#include <cmath>
#include <complex>
#include <functional>

#include "muster/kernels/math/elementwise_table.h"
#include "muster/kernels/math/row_loops.h"
#include "muster/kernels/math/scalar_ops.h"

namespace muster::internal {
namespace {

constexpr auto kOtherReals = kFloat64s | kWideIntegers;
constexpr auto kOtherNumbers = kOtherReals | kComplexes;

template <typename T>
T Sign(T x) {
  if constexpr (kIsComplex<T>) {
    return x == T(0) ? T(0) : x / std::abs(x);
  } else {
    return Choose(x > 0, T(1), Choose(x < 0, T(-1), x));
  }
}

void DefineSumsAndProducts(ElementwiseTable& table) {
  DefineHot(table.Binary("AddV2"), kOtherNumbers, Plus());
  Vectorize(table.Binary("AddV2"), kFloat64s | kIndices, Plus());  // Aggregates sum these too.
  table.Binary("Add") = table.Binary("AddV2");
  Define(table.Binary("Add"), kStrings, std::plus());
  DefineHot(table.Binary("Sub"), kOtherNumbers, Minus());
  DefineHot(table.Binary("Mul"), kOtherNumbers, Times());
  DefineHot(table.Binary("MulNoNan"), kFloat64s | kComplexes,
            []<typename T>(T x, T y) { return Choose(y == T(0), T(0), x * y); });
  DefineHot(table.Unary("Square"), kOtherNumbers, [](auto x) { return Times()(x, x); });
  DefineHot(table.Binary("SquaredDifference"), kOtherNumbers, [](auto x, auto y) {
    const auto difference = Minus()(x, y);
    return Times()(Conjugate(difference), difference);
  });
  DefineHot(table.Binary("Maximum"), kOtherReals, Larger());
  DefineHot(table.Binary("Minimum"), kOtherReals, Smaller());
}

void DefineSigns(ElementwiseTable& table) {
  DefineHot(table.Unary("Neg"), kOtherNumbers, Negative());
  DefineHot(table.Unary("Sign"), kFloat64s | kIndices | kComplexes, [](auto x) { return Sign(x); });
  UnaryOp& abs = table.Unary("Abs");
  DefineHot(abs, kFloat64s, [](auto x) { return std::abs(x); });
  Define(abs, kIndices, [](auto x) { return x < 0 ? Negative()(x) : x; });
}

void DefineRounding(ElementwiseTable& table) {
  // The compiler vectorises std::rint, but not std::floor.
  DefineHot(table.Unary("Floor"), kFloat64s, [](auto x) {
    const auto nearest = std::rint(x);
    return Choose(nearest > x, nearest - 1, nearest);
  });
  Define(table.Unary("Ceil"), kWideFloats, [](auto x) { return std::ceil(x); });
  DefineHot(table.Unary("Rint"), kFloat64s, [](auto x) { return std::rint(x); });
  table.Unary("Round") = table.Unary("Rint");
  Define(table.Unary("Round"), kIndices, [](auto x) { return x; });
}

void DefineComplexParts(ElementwiseTable& table) {
  constexpr std::string_view kSignature = "input -> output";
  Define(table.Binary("Complex", "real, imag -> out"), kWideFloats,
         [](auto real, auto imag) { return std::complex(real, imag); });
  Define(table.Unary("ComplexAbs"), kComplexes, [](auto x) { return std::abs(x); });
  Define(table.Unary("Conj", kSignature), kComplexes, [](auto x) { return std::conj(x); });
  Define(table.Unary("Real", kSignature), kComplexes, [](auto x) { return x.real(); });
  Define(table.Unary("Imag", kSignature), kComplexes, [](auto x) { return x.imag(); });
  Define(table.Unary("Angle", kSignature), kComplexes, [](auto x) { return std::arg(x); });
}

// The gradient of a function's argument, from its result `y` and the gradient `dy` of that.
template <typename Function>
void DefineGradient(ElementwiseTable& table, std::string_view name, Function function) {
  BinaryOp& op = table.Binary(name, "y, dy -> z");
  op.broadcasts = false;
  DefineHot(op, kFloat64s | kComplex128s, function);
}

void DefineGradients(ElementwiseTable& table) {
  DefineGradient(table, "TanhGrad", []<typename T>(T y, T dy) { return dy * (T(1) - y * y); });
  DefineGradient(table, "SigmoidGrad", []<typename T>(T y, T dy) { return dy * y * (T(1) - y); });
  // These functions have poles, at which a gradient of 0 stays 0.
  DefineGradient(table, "SqrtGrad", []<typename T>(T y, T dy) {
    return Choose(dy == T(0), T(0), T(0.5) * dy / Conjugate(y));
  });
  DefineGradient(table, "RsqrtGrad", []<typename T>(T y, T dy) {
    return Choose(dy == T(0), T(0), T(-0.5) * (dy * Conjugate(y)) * Conjugate(y * y));
  });
  DefineGradient(table, "ReciprocalGrad", []<typename T>(T y, T dy) {
    return Choose(dy == T(0), T(0), -Conjugate(y * y) * dy);
  });
  table.Binary("InvGrad") = table.binary["ReciprocalGrad"];
}

}  // namespace

void DefineArithmetic(ElementwiseTable& table) {
  DefineSumsAndProducts(table);
  DefineSigns(table);
  DefineRounding(table);
  DefineComplexParts(table);
  DefineGradients(table);
}

}  // namespace muster::internal
