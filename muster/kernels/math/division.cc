// Quotients, remainders and powers: the ops for which some integers have no result.
#include <algorithm>
#include <cmath>
#include <complex>
#include <functional>

#include "muster/base/support/subnormals.h"
#include "muster/kernels/math/elementwise_table.h"
#include "muster/kernels/math/row_loops.h"
#include "muster/kernels/math/scalar_ops.h"

namespace muster::internal {
namespace {

absl::Status CheckDivisor(const Tensor& x, const Tensor& y) {
  if (!IsInteger(y.dtype()) || x.size() == 0) return absl::OkStatus();
  return Dispatch(kIntegers, y.dtype(), [&]<typename T>() {
    return std::ranges::all_of(y.values<T>(), [](T divisor) { return divisor != 0; })
               ? absl::OkStatus()
               : InvalidArgument("integer division by zero");
  });
}

absl::Status CheckExponent(const Tensor& x, const Tensor& y) {
  if (!IsSignedInteger(y.dtype()) || x.size() == 0) return absl::OkStatus();
  return Dispatch(kSignedIntegers, y.dtype(), [&]<typename T>() {
    for (const int64_t exponent : y.values<T>()) {
      if (exponent < 0) {
        return InvalidArgument("an integer cannot be raised to the negative power ", exponent);
      }
    }
    return absl::OkStatus();
  });
}

// Dividing the lowest integer by -1 would trap.
template <typename T>
bool IsMinusOne(T y) {
  return std::is_signed_v<T> && y == static_cast<T>(-1);
}

struct TruncatedQuotient {
  template <typename T>
  T operator()(T x, T y) const {
    if constexpr (std::is_integral_v<T>) {
      return IsMinusOne(y) ? Negative()(x) : x / y;
    } else {
      return std::trunc(x / y);
    }
  }
};

struct TruncatedRemainder {
  template <typename T>
  T operator()(T x, T y) const {
    if constexpr (std::is_integral_v<T>) {
      return IsMinusOne(y) ? 0 : x % y;
    } else {
      return std::fmod(x, y);
    }
  }
};

// Whether truncation rounded the quotient up.
template <typename T>
bool WasRoundedUp(T remainder, T y) {
  if constexpr (std::is_signed_v<T>) {
    return remainder != 0 && (remainder < 0) != (y < 0);
  } else {
    return false;
  }
}

struct FlooredQuotient {
  template <typename T>
  T operator()(T x, T y) const {
    if constexpr (std::is_integral_v<T>) {
      return TruncatedQuotient()(x, y) - (WasRoundedUp(TruncatedRemainder()(x, y), y) ? 1 : 0);
    } else {
      return std::floor(x / y);
    }
  }
};

struct FlooredRemainder {
  template <typename T>
  T operator()(T x, T y) const {
    const T remainder = TruncatedRemainder()(x, y);
    return WasRoundedUp(remainder, y) ? remainder + y : remainder;
  }
};

template <typename T>
T Power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    T result = 1;
    for (; exponent > 0; exponent >>= 1, base = Times()(base, base)) {
      if ((exponent & 1) != 0) result = Times()(result, base);
    }
    return result;
  } else if constexpr (kIsComplex<T>) {
    return std::pow(base, exponent);
  } else {
    // Variances and the GELU activation ask for these two, and products are far quicker.
    if (exponent == 2) return base * base;
    return exponent == 3 ? base * base * base : std::pow(base, exponent);
  }
}

template <typename Function>
void DefineIntegerDivision(BinaryOp& op, Function function) {
  Define(op, kWideReals, function);
  op.check = CheckDivisor;
}

// Many numbers over one are multiplied by its reciprocal in float64, which is faster, and gives the
// same bits: that product is within 2^-52 of the quotient, and no quotient of two floats is within
// 2^-49 of halfway between normal floats. That does not hold for subnormal results.
void DivideFloats(const void* x, int64_t x_step, const void* y, int64_t y_step, void* out,
                  int64_t count) {
  constexpr int64_t kMany = 64;
  if (x_step == 0 || y_step != 0 || count < kMany || !FlushSubnormals::Active()) {
    return VectorLoop<std::divides<>, float>(x, x_step, y, y_step, out, count);
  }
  const double reciprocal = 1.0 / *static_cast<const float*>(y);
  const auto* const xs = static_cast<const float*>(x);
  auto* const results = static_cast<float*>(out);
  MUSTER_INDEPENDENT_ITERATIONS
  for (int64_t i = 0; i < count; ++i) results[i] = static_cast<float>(xs[i] * reciprocal);
}

}  // namespace

void DefineDivision(ElementwiseTable& table) {
  constexpr auto kOthers = kFloat64s | kComplex128s;
  BinaryOp& real_div = table.Binary("RealDiv");
  DefineHot(real_div, kOthers, std::divides());
  // With narrower vectors, the conversions cost more than dividing does.
  if (UsableVectorWidth() == VectorWidth::kAvx512) {
    real_div.loops[DType::kFloat32].row = Widest<&DivideFloats>();
  }
  BinaryOp& div = table.Binary("Div") = real_div;
  Define(div, kWideIntegers, TruncatedQuotient());
  div.check = CheckDivisor;

  DefineHot(table.Binary("DivNoNan"), kOthers,
            []<typename T>(T x, T y) { return Choose(y == T(0), T(0), x / y); });
  Define(table.Binary("Xdivy"), kFloat32s | kOthers,
         []<typename T>(T x, T y) { return x == T(0) ? x : x / y; });
  DefineHot(table.Unary("Reciprocal"), kOthers, []<typename T>(T x) { return T(1) / x; });
  table.Unary("Inv") = table.Unary("Reciprocal");

  DefineIntegerDivision(table.Binary("TruncateDiv"), TruncatedQuotient());
  DefineIntegerDivision(table.Binary("TruncateMod"), TruncatedRemainder());
  DefineIntegerDivision(table.Binary("FloorDiv"), FlooredQuotient());
  DefineIntegerDivision(table.Binary("FloorMod"), FlooredRemainder());
  table.Binary("Mod") = table.Binary("TruncateMod");

  BinaryOp& pow = table.Binary("Pow");
  Define(pow, kWideReals | kComplex128s, [](auto x, auto y) { return Power(x, y); });
  pow.check = CheckExponent;
}

}  // namespace muster::internal
