#pragma once

#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// Converts numbers and bools as the Cast op does; to its own dtype, any tensor is given back as it
// is. Integers wrap around. A float that no integer of the dtype can hold gives what TensorFlow
// gives on x86-64. A complex number gives its real part.
absl::StatusOr<Tensor> Cast(Tensor x, DType to);

// The next dtype of the same kind that holds every value of this one, or kInvalid. Kernels compute
// a dtype that has no loop of its own in the first wider one that has.
constexpr DType Wider(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
    case DType::kBFloat16:
      return DType::kFloat32;
    case DType::kFloat32:
      return DType::kFloat64;
    case DType::kInt8:
    case DType::kInt16:
    case DType::kUInt8:
    case DType::kUInt16:
      return DType::kInt32;
    case DType::kInt32:
    case DType::kUInt32:
      return DType::kInt64;
    case DType::kComplex64:
      return DType::kComplex128;
    default:
      return DType::kInvalid;
  }
}

}  // namespace muster::internal
