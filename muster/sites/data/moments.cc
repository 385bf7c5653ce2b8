#include "muster/sites/data/moments.h"

#include <algorithm>
#include <cmath>

#include <boost/multiprecision/cpp_int.hpp>

namespace muster::internal {
namespace {

// A variance is the difference of two nearly equal sums if the numbers lie far from zero, as
// timestamps do. So it is worked out in whole numbers, which hold the square of any sum.
using Fixed = boost::multiprecision::int1024_t;

constexpr int kDigitBits = 32;
constexpr int kFractionBits = 160;

const Fixed& Base() {
  static const Fixed base = Fixed(1) << kDigitBits;
  return base;
}

Fixed FromReal(long double number) { return Fixed(std::trunc(std::ldexp(number, kFractionBits))); }

long double ToReal(const Fixed& number) {
  return std::ldexp(number.convert_to<long double>(), -kFractionBits);
}

Moments::Digits ToDigits(Fixed number) {
  Moments::Digits digits{};
  for (int64_t& digit : digits) {
    digit = Fixed(number % Base()).convert_to<int64_t>();
    number /= Base();
  }
  return digits;
}

Fixed FromDigits(const Moments::Digits& digits) {
  Fixed number = 0;
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit)
    number = number * Base() + *digit;
  return number;
}

// What the squares would add up to if all the values equalled their mean.
Fixed SquaresOfMean(const Fixed& sum, int64_t count) {
  return (sum * sum / count) >> kFractionBits;
}

}  // namespace

Moments Moments::From(std::span<const int64_t> numbers) {
  Moments moments{numbers[0], numbers[1]};
  std::ranges::copy(numbers.subspan(2, kDigits), moments.sum.begin());
  std::ranges::copy(numbers.subspan(2 + kDigits, kDigits), moments.squares.begin());
  return moments;
}

void Moments::AppendTo(std::vector<int64_t>& numbers) const {
  numbers.insert(numbers.end(), {filled, count});
  numbers.insert(numbers.end(), sum.begin(), sum.end());
  numbers.insert(numbers.end(), squares.begin(), squares.end());
}

void Moments::SetSums(long double values, long double squared_deviations) {
  sum = ToDigits(FromReal(values));
  squares = ToDigits(FromReal(squared_deviations) + SquaresOfMean(FromReal(values), count));
}

double Moments::Mean() const { return static_cast<double>(ToReal(FromDigits(sum)) / count); }

double Moments::Deviation() const {
  // The sites' sums of one constant differ in their rounding, which is no variance.
  constexpr double kRoundingError = 1e-14;
  const long double deviations =
      ToReal(FromDigits(squares) - SquaresOfMean(FromDigits(sum), count));
  const auto deviation = static_cast<double>(std::sqrt(std::max(deviations, 0.0L) / count));
  return deviation > kRoundingError * std::abs(Mean()) ? deviation : 0;
}

}  // namespace muster::internal
