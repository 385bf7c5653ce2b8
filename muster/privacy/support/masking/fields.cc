#include "muster/privacy/support/masking/fields.h"

#include <algorithm>

#include <boost/multiprecision/cpp_int.hpp>

namespace muster::internal {
namespace {

namespace multiprecision = boost::multiprecision;
using Integer = multiprecision::number<multiprecision::cpp_int_backend<>, multiprecision::et_off>;

}  // namespace

template <typename Float>
void ExactField<Float>::Write(Float value, uint8_t* field) {
  Integer number = Integer(1) << kOffsetBit;
  if (std::isnan(value)) {
    field[kNan] = 1;
  } else if (std::isinf(value)) {
    field[value > 0 ? kPlusInfinity : kMinusInfinity] = 1;
  } else if (value != 0) {
    const int last_place = std::max(std::ilogb(value) - (Limits::digits - 1), kLeastExponent);
    const auto digits = static_cast<uint64_t>(std::ldexp(std::abs(value), -last_place));
    const Integer magnitude = Integer(digits) << (last_place - kLeastExponent);
    number += value > 0 ? magnitude : -magnitude;
  }
  export_bits(number, field, 8, /*msv_first=*/false);
}

template <typename Float>
Float ExactField<Float>::ReadSum(const uint8_t* field, int terms) {
  const bool plus_infinity = field[kPlusInfinity] > 0;
  const bool minus_infinity = field[kMinusInfinity] > 0;
  if (field[kNan] > 0 || (plus_infinity && minus_infinity)) return Limits::quiet_NaN();
  if (plus_infinity) return Limits::infinity();
  if (minus_infinity) return -Limits::infinity();

  Integer sum;
  import_bits(sum, field, field + kNumberBytes, 8, /*msv_first=*/false);
  sum -= Integer(terms) << kOffsetBit;
  if (sum == 0) return 0;
  // The top 64 bits round as the whole number does, if the last is set when any below it is.
  const Integer magnitude = abs(sum);
  const int dropped = std::max(static_cast<int>(msb(magnitude)) - 63, 0);
  const bool inexact = static_cast<int>(lsb(magnitude)) < dropped;
  const uint64_t top = static_cast<uint64_t>(magnitude >> dropped) | uint64_t{inexact};
  const Float rounded = std::ldexp(static_cast<Float>(top), dropped + kLeastExponent);
  return sum < 0 ? -rounded : rounded;
}

template class ExactField<float>;
template class ExactField<double>;

}  // namespace muster::internal
