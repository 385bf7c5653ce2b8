// The error and gamma functions.
#include <cmath>
#include <numbers>

#include <unsupported/Eigen/SpecialFunctions>

#include "muster/kernels/math/elementwise_table.h"
#include "muster/kernels/math/float_rows.h"
#include "muster/kernels/math/row_loops.h"

namespace muster::internal {
namespace {

double InverseErf(double x) {
  // Adding 1 would lose the digits of a small argument, for which two terms of the series do.
  if (std::abs(x) < 1e-4) {
    return (x + std::numbers::pi / 12 * x * x * x) / (2 * std::numbers::inv_sqrtpi);
  }
  return std::copysign(Eigen::numext::ndtri((1 - std::abs(x)) / 2) / std::numbers::sqrt2, x);
}

// Unlike std::lgamma, this leaves the sign in no global variable.
double LogGamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

}  // namespace

void DefineSpecialFunctions(ElementwiseTable& table) {
  DefineWithRow<ErfRow>(table.Unary("Erf"), kFloat64s, [](auto x) { return std::erf(x); });
  Define(table.Unary("Erfc"), kWideFloats, [](auto x) { return std::erfc(x); });
  Define(table.Unary("Erfinv"), kFloat64s, [](double x) { return InverseErf(x); });
  Define(table.Unary("Ndtri"), kFloat64s, [](double x) { return Eigen::numext::ndtri(x); });
  Define(table.Unary("Lgamma"), kFloat64s, [](double x) { return LogGamma(x); });
  Define(table.Unary("Digamma"), kFloat64s, [](double x) { return Eigen::numext::digamma(x); });
  Define(table.Binary("Igamma", "a, x -> z"), kFloat64s,
         [](double a, double x) { return Eigen::numext::igamma(a, x); });
  Define(table.Binary("Igammac", "a, x -> z"), kFloat64s,
         [](double a, double x) { return Eigen::numext::igammac(a, x); });
}

}  // namespace muster::internal
