#include "muster/types/dtype.h"

#include <cmath>

namespace muster {

Float16::Float16(float value) {
  constexpr uint32_t kOverflow = 0x47800000;        // 2^16
  constexpr uint32_t kSmallestNormal = 0x38800000;  // 2^-14
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const uint32_t magnitude = std::bit_cast<uint32_t>(std::fabs(value));
  uint32_t half = 0;
  if (magnitude >= kOverflow) {
    half = std::isnan(value) ? 0x7E00 : 0x7C00;
  } else if (magnitude < kSmallestNormal) {
    // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so this addition does the rounding.
    half = std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  } else {
    const uint32_t rebiased = magnitude - ((127U - 15U) << 23);
    half = (rebiased + 0xFFF + (rebiased >> 13 & 1)) >> 13;
  }
  bits = static_cast<uint16_t>(sign | half);
}

Float16::operator float() const {
  const uint32_t exponent = bits >> 10 & 0x1F;
  const uint32_t fraction = bits & 0x3FF;
  const uint32_t wide_exponent = exponent == 0x1F ? 0xFF : exponent + 127 - 15;
  const float magnitude = exponent == 0
                              ? static_cast<float>(fraction) * 0x1p-24F
                              : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

BFloat16::BFloat16(float value) {
  const auto wide = std::bit_cast<uint32_t>(value);
  bits = static_cast<uint16_t>(std::isnan(value) ? (wide >> 16 & 0x8000) | 0x7FC0
                                                 : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16);
}

std::string_view ToString(DType dtype) {
  switch (dtype) {
      // clang-format off
    case DType::kBool: return "bool";
    case DType::kInt8: return "int8";
    case DType::kInt16: return "int16";
    case DType::kInt32: return "int32";
    case DType::kInt64: return "int64";
    case DType::kUInt8: return "uint8";
    case DType::kUInt16: return "uint16";
    case DType::kUInt32: return "uint32";
    case DType::kUInt64: return "uint64";
    case DType::kFloat16: return "float16";
    case DType::kBFloat16: return "bfloat16";
    case DType::kFloat32: return "float32";
    case DType::kFloat64: return "float64";
    case DType::kComplex64: return "complex64";
    case DType::kComplex128: return "complex128";
    case DType::kString: return "str";
    case DType::kResource: return "resource";
    case DType::kVariant: return "variant";
    case DType::kInvalid: break;
      // clang-format on
  }
  return "invalid";
}

std::optional<DType> ParseDType(std::string_view name) {
  if (name == "string") return DType::kString;
  for (const DType dtype : kValueDTypes) {
    if (ToString(dtype) == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace muster
