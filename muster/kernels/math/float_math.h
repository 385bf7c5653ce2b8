// Elementary functions of a float, written without branches or calls so that a loop over them
// vectorises. They use plain IEEE arithmetic alone, so a result has the same bits in any lane, in a
// scalar tail and on any processor. Each is within 4 units in the last place.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace muster::internal {

// `condition ? a : b`. For floats it masks bits: the compiler will not vectorise a branch around
// arithmetic, which might raise a floating-point flag.
template <typename T>
[[gnu::always_inline]] inline T Choose(bool condition, T a, T b) {
  if constexpr (std::is_same_v<T, float>) {
    const uint32_t mask = -static_cast<uint32_t>(condition);
    return std::bit_cast<float>((std::bit_cast<uint32_t>(a) & mask) |
                                (std::bit_cast<uint32_t>(b) & ~mask));
  } else {
    return condition ? a : b;
  }
}

namespace float_math {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
// ln 2 in two parts. The first has so few digits that its product with an exponent is exact.
inline constexpr float kLn2High = 0x1.62ep-1F;
inline constexpr float kLn2Low = static_cast<float>(0.693147180559945309417 - 0x1.62ep-1);

// The coefficients start with the constant term.
template <typename... Floats>
[[gnu::always_inline]] inline float Polynomial(float x, float first, Floats... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + x * Polynomial(x, rest...);
  }
}

// e^x = 2^exponent * (1 + fraction)
struct SplitPower {
  int32_t exponent;
  float fraction;
};

[[gnu::always_inline]] inline SplitPower SplitExp(float x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  const float shifted = x * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  const float r = (x - n * kLn2High) - n * kLn2Low;
  const float r2 = r * r;
  const float taylor = (1.F / 2 + r * (1.F / 6)) +
                       r2 * ((1.F / 24 + r * (1.F / 120)) + r2 * (1.F / 720 + r * (1.F / 5040)));
  return {
      static_cast<int32_t>(std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(kRounder)),
      r + r2 * taylor};
}

// For an exponent from -126 to 127.
[[gnu::always_inline]] inline float PowerOfTwo(int32_t exponent) {
  return std::bit_cast<float>((static_cast<uint32_t>(exponent) + 127) << 23);
}

}  // namespace float_math

// A result below the normal range is 0, as in TensorFlow: subnormals slow down what reads them.
[[gnu::always_inline]] inline float ExpFloat(float x) {
  const bool underflows = x < -87.33654F;
  const auto [exponent, fraction] =
      float_math::SplitExp(Choose(underflows, 0.F, Choose(x > 89.F, 89.F, x)));
  const int32_t half = exponent >> 1;
  const float power =
      (1 + fraction) * float_math::PowerOfTwo(half) * float_math::PowerOfTwo(exponent - half);
  return Choose(underflows, 0.F, power);
}

[[gnu::always_inline]] inline float LogFloat(float x) {
  using float_math::kInfinity;
  // x = 2^exponent * (1 + f), where 1 + f lies between sqrt(1/2) and sqrt(2).
  constexpr uint32_t kSqrtHalf = std::bit_cast<uint32_t>(0.70710678F);
  const bool subnormal = x < std::numeric_limits<float>::min();
  const uint32_t offset = std::bit_cast<uint32_t>(Choose(subnormal, x * 0x1p23F, x)) - kSqrtHalf;
  const float exponent =
      static_cast<float>(static_cast<int32_t>(offset) >> 23) - Choose(subnormal, 23.F, 0.F);
  const float f = std::bit_cast<float>((offset & 0x7fffff) + kSqrtHalf) - 1;
  // ln(1 + f) = 2 atanh(s) = 2s + s * series, and 2s = f - s * f.
  const float s = f / (2 + f);
  const float s2 = s * s;
  const float series = s2 * float_math::Polynomial(s2, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9);
  const float log =
      exponent * float_math::kLn2High + (f - (s * (f - series) - exponent * float_math::kLn2Low));
  const float at_edge = Choose(x == 0, -kInfinity, std::numeric_limits<float>::quiet_NaN());
  return Choose(x > 0, Choose(x == kInfinity, x, log), at_edge);
}

[[gnu::always_inline]] inline float Log1pFloat(float x) {
  const float sum = 1 + x;
  // The second term makes up for what the sum rounded away.
  const float log = LogFloat(sum) + Choose((sum > 0) & (x < 0x1p24F), (x - (sum - 1)) / sum, 0.F);
  return std::copysign(log, x);
}

[[gnu::always_inline]] inline float TanhFloat(float x) {
  const float size = std::abs(x);
  const auto [exponent, fraction] = float_math::SplitExp(2 * Choose(size > 10.F, 10.F, size));
  const float scale = float_math::PowerOfTwo(exponent);
  const float expm1 = scale * fraction + (scale - 1);
  return std::copysign(expm1 / (expm1 + 2), x);
}

[[gnu::always_inline]] inline float SigmoidFloat(float x) {
  const float e = ExpFloat(-std::abs(x));
  return Choose(x < 0, e, 1.F) / (1 + e);
}

[[gnu::always_inline]] inline float ErfFloat(float x) {
  using float_math::Polynomial;
  // Least-squares fits at Chebyshev points: of erf(x) / x - 1 up to 1, and of ln erfc(x) from there
  // to 4, where erf rounds to 1.
  const float size = std::abs(x);
  const float near =
      size + size * Polynomial(size * size, 0.128379166F, -0.37612626F, 0.112835974F,
                               -0.0268543288F, 0.00518931216F, -0.000801885501F, 7.88249672e-05F);
  const float far =
      1 - ExpFloat(Polynomial(Choose(size > 4.F, 4.F, size) - 1, -1.84960556F, -2.63896751F,
                              -0.843106985F, -0.0415639877F, 0.0100475103F, -0.00201306492F,
                              0.000290075433F, -2.17903216e-05F));
  return std::copysign(Choose(size < 1, near, far), x);
}

}  // namespace muster::internal
