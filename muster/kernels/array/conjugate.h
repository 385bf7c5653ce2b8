#pragma once

#include <complex>

#include "muster/values/support/dispatch.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// The complex conjugate. A tensor of any other dtype is given back as it is.
inline Tensor Conjugate(Tensor x) {
  Dispatch(kComplexes, x.dtype(), [&]<typename T>() {
    x.MakeUnique();
    for (T& value : x.mutable_values<T>()) value = std::conj(value);
  }).IgnoreError();
  return x;
}

}  // namespace muster::internal
