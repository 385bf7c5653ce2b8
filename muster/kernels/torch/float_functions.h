// Elementary functions over arrays of either wide float. `out` is `x`, or does not overlap it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "muster/kernels/math/float_rows.h"

namespace muster::internal {

inline void ExpRow(const double* x, double* out, int64_t count) {
  std::transform(x, x + count, out, [](double value) { return std::exp(value); });
}

inline void TanhRow(const double* x, double* out, int64_t count) {
  std::transform(x, x + count, out, [](double value) { return std::tanh(value); });
}

inline void SigmoidRow(const double* x, double* out, int64_t count) {
  std::transform(x, x + count, out, [](double value) { return 1 / (1 + std::exp(-value)); });
}

}  // namespace muster::internal
