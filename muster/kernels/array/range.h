#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "muster/base/status.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// How many steps of `delta` lie before `limit`; none if they lead away from it.
template <typename T>
absl::StatusOr<int64_t> RangeLength(T start, T limit, T delta) {
  if (!(delta > 0 || delta < 0)) return InvalidArgument("delta must not be zero or NaN");
  if (delta > 0 ? start >= limit : start <= limit) return 0;
  if constexpr (std::is_integral_v<T>) {
    const auto distance = [](T low, T high) {
      return static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
    };
    const uint64_t length = delta > 0 ? (distance(start, limit) - 1) / distance(0, delta) + 1
                                      : (distance(limit, start) - 1) / distance(delta, 0) + 1;
    if (length <= Tensor::kMaxBytes) return static_cast<int64_t>(length);
  } else {
    const T length = std::ceil(std::abs((limit - start) / delta));
    if (length <= Tensor::kMaxBytes) return static_cast<int64_t>(length);
  }
  return InvalidArgument("the range from ", start, " to ", limit, " by ", delta, " is too long");
}

}  // namespace muster::internal
