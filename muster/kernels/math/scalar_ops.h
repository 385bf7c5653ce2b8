// The arithmetic of single elements that elementwise ops and reductions share. Integers wrap
// around, and NaN spreads through a maximum or minimum.
#pragma once

#include <complex>
#include <type_traits>

#include "muster/kernels/math/float_math.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {

// A signed integer as an unsigned one, whose overflow is defined. Anything else as it is.
template <typename T>
auto Wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<decltype(+x)>>(x);
  } else {
    return x;
  }
}

template <typename T>
T Conjugate(T x) {
  if constexpr (kIsComplex<T>) {
    return std::conj(x);
  } else {
    return x;
  }
}

template <typename T>
bool IsNan(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(x);
  } else {
    return false;
  }
}

struct Plus {
  template <typename T>
  T operator()(T x, T y) const {
    return static_cast<T>(Wrapping(x) + Wrapping(y));
  }
};

struct Minus {
  template <typename T>
  T operator()(T x, T y) const {
    return static_cast<T>(Wrapping(x) - Wrapping(y));
  }
};

struct Times {
  template <typename T>
  T operator()(T x, T y) const {
    return static_cast<T>(Wrapping(x) * Wrapping(y));
  }
};

struct Negative {
  template <typename T>
  T operator()(T x) const {
    return static_cast<T>(-Wrapping(x));
  }
};

struct Larger {
  template <typename T>
  T operator()(T x, T y) const {
    return Choose(IsNan(y), y, x < y ? y : x);
  }
};

struct Smaller {
  template <typename T>
  T operator()(T x, T y) const {
    return Choose(IsNan(y), y, y < x ? y : x);
  }
};

}  // namespace muster::internal
