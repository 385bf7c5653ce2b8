// The element types of tensors.
#pragma once

#include <array>
#include <bit>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace muster {

// The numbers are TensorFlow's, and so those of the wire.
enum class DType : uint8_t {
  kInvalid = 0,
  kFloat32 = 1,
  kFloat64 = 2,
  kInt32 = 3,
  kUInt8 = 4,
  kInt16 = 5,
  kInt8 = 6,
  kString = 7,
  kComplex64 = 8,
  kInt64 = 9,
  kBool = 10,
  kBFloat16 = 14,
  kUInt16 = 17,
  kComplex128 = 18,
  kFloat16 = 19,
  kUInt32 = 22,
  kUInt64 = 23,
  // These two exist only inside a running graph.
  kResource = 20,
  kVariant = 21,
};

// The 16 dtypes that a value can have.
inline constexpr std::array kValueDTypes = {
    DType::kBool,    DType::kInt8,      DType::kInt16,      DType::kInt32,
    DType::kInt64,   DType::kUInt8,     DType::kUInt16,     DType::kUInt32,
    DType::kUInt64,  DType::kFloat16,   DType::kBFloat16,   DType::kFloat32,
    DType::kFloat64, DType::kComplex64, DType::kComplex128, DType::kString};

// An IEEE 754 half, for storage. Arithmetic goes through float; narrowing rounds to nearest even.
struct Float16 {
  Float16() = default;
  explicit Float16(float value);
  explicit operator float() const;
  uint16_t bits;
};

// The upper half of a float, likewise.
struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value);
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
  uint16_t bits;
};

// The dtype whose elements are a T, or kInvalid.
template <typename T>
inline constexpr DType kDTypeOf = DType::kInvalid;
// clang-format off
template <> inline constexpr DType kDTypeOf<bool> = DType::kBool;
template <> inline constexpr DType kDTypeOf<int8_t> = DType::kInt8;
template <> inline constexpr DType kDTypeOf<int16_t> = DType::kInt16;
template <> inline constexpr DType kDTypeOf<int32_t> = DType::kInt32;
template <> inline constexpr DType kDTypeOf<int64_t> = DType::kInt64;
template <> inline constexpr DType kDTypeOf<uint8_t> = DType::kUInt8;
template <> inline constexpr DType kDTypeOf<uint16_t> = DType::kUInt16;
template <> inline constexpr DType kDTypeOf<uint32_t> = DType::kUInt32;
template <> inline constexpr DType kDTypeOf<uint64_t> = DType::kUInt64;
template <> inline constexpr DType kDTypeOf<Float16> = DType::kFloat16;
template <> inline constexpr DType kDTypeOf<BFloat16> = DType::kBFloat16;
template <> inline constexpr DType kDTypeOf<float> = DType::kFloat32;
template <> inline constexpr DType kDTypeOf<double> = DType::kFloat64;
template <> inline constexpr DType kDTypeOf<std::complex<float>> = DType::kComplex64;
template <> inline constexpr DType kDTypeOf<std::complex<double>> = DType::kComplex128;
template <> inline constexpr DType kDTypeOf<std::string> = DType::kString;
// clang-format on

template <typename T>
concept TensorElement = static_cast<bool>(kDTypeOf<T>);

constexpr bool IsSignedInteger(DType d) {
  return d == DType::kInt8 || d == DType::kInt16 || d == DType::kInt32 || d == DType::kInt64;
}
constexpr bool IsUnsignedInteger(DType d) {
  return d == DType::kUInt8 || d == DType::kUInt16 || d == DType::kUInt32 || d == DType::kUInt64;
}
constexpr bool IsInteger(DType d) { return IsSignedInteger(d) || IsUnsignedInteger(d); }
constexpr bool IsFloating(DType d) {
  return d == DType::kFloat32 || d == DType::kFloat64 || d == DType::kFloat16 ||
         d == DType::kBFloat16;
}
constexpr bool IsComplex(DType d) { return d == DType::kComplex64 || d == DType::kComplex128; }
constexpr bool IsNumeric(DType d) { return IsInteger(d) || IsFloating(d) || IsComplex(d); }

// Whether elements can be copied as bytes: numbers and bool.
constexpr bool IsPlain(DType d) { return IsNumeric(d) || d == DType::kBool; }

// The bytes of one element in memory; 0 for kInvalid, kResource and kVariant.
constexpr size_t ElementSize(DType dtype) {
  constexpr std::array<uint8_t, 24> kSizes = {
      0, 4, 8, 4, 1, 2, 1, sizeof(std::string), 8, 8, 1, 0, 0, 0, 2, 0, 0, 2, 16, 2, 0, 0, 4, 8};
  const auto number = static_cast<size_t>(dtype);
  return number < kSizes.size() ? kSizes[number] : 0;
}

// The name in a type string, such as "float32" or "str".
std::string_view ToString(DType dtype);

// The value dtype of that name. "string" means "str".
std::optional<DType> ParseDType(std::string_view name);

}  // namespace muster
