// Choosing a template instance by a dtype that is known only at run time.
#pragma once

#include <complex>
#include <cstdint>
#include <string>
#include <type_traits>

#include "muster/base/status.h"
#include "muster/types/dtype.h"

namespace muster::internal {

template <typename... Ts>
struct Elements {};

template <typename... As, typename... Bs>
constexpr Elements<As..., Bs...> operator|(Elements<As...> /*a*/, Elements<Bs...> /*b*/) {
  return {};
}

inline constexpr Elements<int8_t, int16_t, int32_t, int64_t> kSignedIntegers;
inline constexpr Elements<uint8_t, uint16_t, uint32_t, uint64_t> kUnsignedIntegers;
inline constexpr Elements<int32_t, int64_t> kIndices;
inline constexpr Elements<float, double> kWideFloats;
inline constexpr Elements<Float16, BFloat16> kNarrowFloats;
inline constexpr Elements<std::complex<float>, std::complex<double>> kComplexes;
inline constexpr Elements<bool> kBools;
inline constexpr Elements<std::string> kStrings;
inline constexpr auto kIntegers = kSignedIntegers | kUnsignedIntegers;
inline constexpr auto kFloats = kWideFloats | kNarrowFloats;
inline constexpr auto kReals = kFloats | kIntegers;
inline constexpr auto kNumbers = kReals | kComplexes;
inline constexpr auto kAllElements = kNumbers | kBools | kStrings;

template <typename T>
inline constexpr bool kIsNarrowFloat = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;
template <typename T>
inline constexpr bool kIsComplex = IsComplex(kDTypeOf<T>);

// Calls `visit.template operator()<T>()` for the T in the set that has this dtype:
//   Dispatch(kFloats | kIndices, x.dtype(), [&]<typename T>() { ... });
// The visitor returns void, absl::Status or an absl::StatusOr. A dtype outside the set gives
// INVALID_ARGUMENT.
template <typename T, typename... Rest, typename Visitor>
auto Dispatch(Elements<T, Rest...> /*set*/, DType dtype, Visitor&& visit) {
  using Returned = decltype(visit.template operator()<T>());
  using Result = std::conditional_t<std::is_void_v<Returned>, absl::Status, Returned>;
  if (dtype == kDTypeOf<T>) {
    if constexpr (std::is_void_v<Returned>) {
      visit.template operator()<T>();
      return Result();
    } else {
      return Result(visit.template operator()<T>());
    }
  }
  if constexpr (sizeof...(Rest) > 0) {
    return Result(Dispatch(Elements<Rest...>(), dtype, visit));
  } else {
    return Result(InvalidArgument("dtype ", dtype, " is not supported"));
  }
}

}  // namespace muster::internal
