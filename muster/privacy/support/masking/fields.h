// The fields of encoding.h for floats: how one number is written, and how a sum is read.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

namespace muster::internal {

static_assert(std::endian::native == std::endian::little,
              "fields are copied as they lie in memory");

// A float or a double as a whole multiple of its least subnormal, and then three bytes that count
// the terms which are NaN, infinite and negatively infinite.
template <typename Float>
class ExactField {
  using Limits = std::numeric_limits<Float>;
  static constexpr int kLeastExponent = Limits::min_exponent - Limits::digits;
  static constexpr int kOffsetBit = Limits::max_exponent - kLeastExponent;
  // The bits up to the offset's, and a byte of room for the sum.
  static constexpr size_t kNumberBytes = kOffsetBit / 8 + 2;
  enum Counter : size_t { kNan = kNumberBytes, kPlusInfinity, kMinusInfinity };

 public:
  static constexpr size_t kBytes = kNumberBytes + 3;

  // The field is zero beforehand.
  static void Write(Float value, uint8_t* field);
  static Float ReadSum(const uint8_t* field, int terms);
};

// A float or a double as a multiple of a step, in a field of its own size.
template <typename Float>
class ScaledField {
  using Unsigned = std::conditional_t<std::is_same_v<Float, float>, uint32_t, uint64_t>;

 public:
  // For magnitudes below 2^exponent, and a sum of at most `sites` terms.
  ScaledField(int exponent, int sites) {
    const int bits = 8 * sizeof(Unsigned) - 1 - std::bit_width(static_cast<unsigned>(sites));
    offset_ = Unsigned{1} << bits;
    step_ = std::ldexp(1.0, exponent - bits);
    steps_in_one_ = std::ldexp(1.0, bits - exponent);
  }

  void Write(Float value, uint8_t* field) const {
    const Unsigned steps = std::llrint(value * steps_in_one_) + offset_;
    std::memcpy(field, &steps, sizeof(steps));
  }

  Float ReadSum(const uint8_t* field, int terms) const {
    Unsigned steps = 0;
    std::memcpy(&steps, field, sizeof(steps));
    return static_cast<std::make_signed_t<Unsigned>>(steps - terms * offset_) * step_;
  }

 private:
  Unsigned offset_;
  double step_;
  double steps_in_one_;
};

}  // namespace muster::internal
