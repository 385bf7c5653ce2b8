#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "muster/values/tensor.h"

namespace muster::internal {

// The dtype and shape that a tensor had in one run.
struct TensorSpec {
  static TensorSpec Of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape()}; }

  bool Matches(const Tensor& tensor) const {
    if (tensor.dtype() != dtype || tensor.rank() != shape.rank()) return false;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (tensor.dim(axis) != shape[axis]) return false;
    }
    return true;
  }

  friend bool operator==(const TensorSpec&, const TensorSpec&) = default;

  DType dtype = DType::kInvalid;
  Shape shape;
};

inline std::vector<TensorSpec> SpecsOf(std::span<const Tensor> tensors) {
  std::vector<TensorSpec> specs;
  specs.reserve(tensors.size());
  for (const Tensor& tensor : tensors) specs.push_back(TensorSpec::Of(tensor));
  return specs;
}

inline bool AllMatch(std::span<const TensorSpec> specs, std::span<const Tensor> tensors) {
  if (specs.size() != tensors.size()) return false;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (!specs[i].Matches(tensors[i])) return false;
  }
  return true;
}

// For how many sets of argument specs a graph keeps what it has learnt from a run. A training loop
// meets one for its full batches and one for each size of a client's last batch, so this is enough
// for batches of 256.
inline constexpr size_t kMostArgumentKeys = 256;

}  // namespace muster::internal
