// The error, gamma, beta and Bessel functions.
#include <array>
#include <cmath>
#include <numbers>

#include <unsupported/Eigen/SpecialFunctions>

#include "muster/kernels/math/elementwise_table.h"
#include "muster/kernels/math/float_rows.h"
#include "muster/kernels/math/math_ops.h"
#include "muster/kernels/math/row_loops.h"
#include "muster/kernels/support/arguments.h"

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

void DefineBessel(ElementwiseTable& table) {
  namespace eigen = Eigen::numext;
  Define(table.Unary("BesselI0"), kFloat64s, [](double x) { return eigen::bessel_i0(x); });
  Define(table.Unary("BesselI0e"), kFloat64s, [](double x) { return eigen::bessel_i0e(x); });
  Define(table.Unary("BesselI1"), kFloat64s, [](double x) { return eigen::bessel_i1(x); });
  Define(table.Unary("BesselI1e"), kFloat64s, [](double x) { return eigen::bessel_i1e(x); });
  Define(table.Unary("BesselJ0"), kFloat64s, [](double x) { return eigen::bessel_j0(x); });
  Define(table.Unary("BesselJ1"), kFloat64s, [](double x) { return eigen::bessel_j1(x); });
  Define(table.Unary("BesselK0"), kFloat64s, [](double x) { return eigen::bessel_k0(x); });
  Define(table.Unary("BesselK0e"), kFloat64s, [](double x) { return eigen::bessel_k0e(x); });
  Define(table.Unary("BesselK1"), kFloat64s, [](double x) { return eigen::bessel_k1(x); });
  Define(table.Unary("BesselK1e"), kFloat64s, [](double x) { return eigen::bessel_k1e(x); });
  Define(table.Unary("BesselY0"), kFloat64s, [](double x) { return eigen::bessel_y0(x); });
  Define(table.Unary("BesselY1"), kFloat64s, [](double x) { return eigen::bessel_y1(x); });
}

// Each input is a scalar, or has the shape of the result.
absl::Status Betainc(KernelContext& context) {
  std::array<Tensor, 3> inputs;
  Shape shape;
  const DType dtype = context.input(0).dtype();
  if (!IsFloating(dtype)) return UnsupportedDType(dtype);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    MUSTER_RETURN_IF_ERROR(ExpectDType(context.input(i), dtype, "each input"));
    MUSTER_ASSIGN_OR_RETURN(inputs[i], Cast(context.input(i), DType::kFloat64));
    if (shape.empty()) shape = inputs[i].shape();
    if (inputs[i].rank() > 0 && inputs[i].shape() != shape)
      return InvalidArgument("the shapes differ: ", shape, " and ", inputs[i].shape());
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kFloat64, shape));
  for (int64_t i = 0; i < out.size(); ++i) {
    const auto at = [&](int input) {
      return inputs[input].data<double>()[inputs[input].rank() > 0 ? i : 0];
    };
    out.mutable_data<double>()[i] = Eigen::numext::betainc(at(0), at(1), at(2));
  }
  return SetResult(context, Cast(std::move(out), dtype));
}

}  // namespace

void AddBetaOp(OpTable& ops) { ops.Add("Betainc", "a, b, x -> z", Betainc, {.elementwise = true}); }

void DefineSpecialFunctions(ElementwiseTable& table) {
  DefineBessel(table);
  Define(table.Binary("Polygamma", "a, x -> z"), kFloat64s,
         [](double n, double x) { return Eigen::numext::polygamma(n, x); });
  Define(table.Binary("Zeta", "x, q -> z"), kFloat64s,
         [](double x, double q) { return Eigen::numext::zeta(x, q); });
  Define(table.Binary("IgammaGradA", "a, x -> z"), kFloat64s,
         [](double a, double x) { return Eigen::numext::igamma_der_a(a, x); });
  Define(table.Binary("RandomGammaGrad", "alpha, sample -> output"), kFloat64s,
         [](double alpha, double x) { return Eigen::numext::gamma_sample_der_alpha(alpha, x); });
  Define(table.Binary("NextAfter", "x1, x2 -> output"), kWideFloats,
         [](auto from, auto to) { return std::nextafter(from, to); });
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
