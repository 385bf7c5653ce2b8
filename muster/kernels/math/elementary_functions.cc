// Roots, exponentials, logarithms, and the circular and hyperbolic functions.
#include <cmath>
#include <complex>

#include "muster/kernels/math/elementwise_table.h"
#include "muster/kernels/math/float_rows.h"
#include "muster/kernels/math/row_loops.h"

namespace muster::internal {
namespace {

using Complex = std::complex<double>;

constexpr auto kOthers = kFloat64s | kComplex128s;
constexpr auto kAll = kFloat32s | kOthers;

template <typename T>
T Expm1(T x) {
  return std::expm1(x);
}

// Uses cos(b) - 1 = -2 sin(b/2)^2, so that nothing cancels near zero.
template <typename T>
std::complex<T> Expm1(std::complex<T> z) {
  const T growth = std::expm1(z.real());
  const T sine = std::sin(z.imag() / 2);
  return {growth - 2 * (growth + 1) * sine * sine, (growth + 1) * std::sin(z.imag())};
}

// The sum flushes a subnormal, of which std::log would read the bits.
double Log(double x) { return std::log(x + 0.0); }
Complex Log(Complex z) { return std::log(z); }

template <typename T>
T Log1p(T x) {
  return std::log1p(x);
}

Complex Log1p(Complex z) {
  const Complex sum = 1.0 + z;
  if (std::abs(z) < 0.5) return {std::log1p(2 * z.real() + std::norm(z)) / 2, std::arg(sum)};
  // TensorFlow's formula, which decides where infinities give NaN.
  const Complex log = std::log(sum);
  return log == sum ? z : z * (log / (sum - 1.0));
}

void DefinePowersAndLogarithms(ElementwiseTable& table) {
  DefineHot(table.Unary("Sqrt"), kOthers, [](auto x) { return std::sqrt(x); });
  DefineHot(table.Unary("Rsqrt"), kOthers, []<typename T>(T x) { return T(1) / std::sqrt(x); });
  DefineWithRow<ExpRow>(table.Unary("Exp"), kOthers, [](auto x) { return std::exp(x); });
  DefineWithRow<LogRow>(table.Unary("Log"), kOthers, [](auto x) { return Log(x); });
  Define(table.Unary("Expm1"), kWideFloats | kComplexes, [](auto x) { return Expm1(x); });
  DefineWithRow<Log1pRow>(table.Unary("Log1p"), kOthers, [](auto x) { return Log1p(x); });
  Define(table.Binary("Xlogy"), kAll,
         []<typename T>(T x, T y) { return x == T(0) ? x : x * std::log(y); });
  Define(table.Binary("Xlog1py"), kAll,
         []<typename T>(T x, T y) { return x == T(0) ? x : x * Log1p(y); });
}

void DefineTrigonometry(ElementwiseTable& table) {
  Define(table.Unary("Sin"), kAll, [](auto x) { return std::sin(x); });
  Define(table.Unary("Cos"), kAll, [](auto x) { return std::cos(x); });
  Define(table.Unary("Tan"), kAll, [](auto x) { return std::tan(x); });
  Define(table.Unary("Asin"), kAll, [](auto x) { return std::asin(x); });
  Define(table.Unary("Acos"), kAll, [](auto x) { return std::acos(x); });
  Define(table.Unary("Atan"), kAll, [](auto x) { return std::atan(x); });
  Define(table.Binary("Atan2", "y, x -> z"), kWideFloats,
         [](auto y, auto x) { return std::atan2(y, x); });
  Define(table.Unary("Sinh"), kAll, [](auto x) { return std::sinh(x); });
  Define(table.Unary("Cosh"), kAll, [](auto x) { return std::cosh(x); });
  DefineWithRow<TanhRow>(table.Unary("Tanh"), kOthers, [](auto x) { return std::tanh(x); });
  Define(table.Unary("Asinh"), kAll, [](auto x) { return std::asinh(x); });
  Define(table.Unary("Acosh"), kAll, [](auto x) { return std::acosh(x); });
  Define(table.Unary("Atanh"), kAll, [](auto x) { return std::atanh(x); });
}

}  // namespace

void DefineElementaryFunctions(ElementwiseTable& table) {
  DefinePowersAndLogarithms(table);
  DefineTrigonometry(table);
}

}  // namespace muster::internal
