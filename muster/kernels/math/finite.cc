#include "muster/kernels/math/finite.h"

#include <bit>
#include <cstdint>

#include "muster/kernels/math/vector_width.h"

namespace muster::internal {
namespace {

bool HaveFiniteExponents(const float* x, size_t count) {
  // Adding 1 to an exponent of all ones, and to no other, carries into the sign bit.
  constexpr uint32_t kExponent = 0x7f800000;
  constexpr uint32_t kExponentUnit = 0x00800000;
  uint32_t carries = 0;
#pragma GCC unroll 4
  for (size_t i = 0; i < count; ++i) {
    carries |= (std::bit_cast<uint32_t>(x[i]) & kExponent) + kExponentUnit;
  }
  return carries >> 31 == 0;
}

}  // namespace

bool AreFinite(std::span<const float> values) {
  static const auto kWidest = Widest<&HaveFiniteExponents>();
  return kWidest(values.data(), values.size());
}

}  // namespace muster::internal
