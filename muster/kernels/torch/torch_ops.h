// The ops that graphs from PyTorch use where TensorFlow has none of that meaning, or only a slow
// composition. docs/maintainers/adding-ops.md describes their inputs and attributes.
#pragma once

#include <cstdint>
#include <string_view>

#include "muster/base/status.h"
#include "muster/engine/op_table.h"

namespace muster::internal {

inline constexpr std::string_view kTorchMaxPoolGradOp = "TorchMaxPoolGrad";
// With this attribute, that op also applies the gradient of PyTorch's ReLU, at its images, to its
// result.
inline constexpr std::string_view kThroughReluAttr = "through_relu";

void AddTorchAttentionOps(OpTable& ops);
void AddTorchCtcOps(OpTable& ops);
void AddTorchNllLossOps(OpTable& ops);
void AddTorchNormalizationOps(OpTable& ops);
void AddTorchPoolingOps(OpTable& ops);
void AddTorchRecurrenceOps(OpTable& ops);
void AddTorchResampleOps(OpTable& ops);
void AddTorchSoftmaxOps(OpTable& ops);

inline absl::Status ExpectShape(const Tensor& tensor, const Shape& shape, std::string_view what) {
  if (tensor.shape() == shape) return absl::OkStatus();
  return InvalidArgument(what, " must have shape ", shape, ", but has ", tensor.shape());
}

// How many multiply-adds a product does in the time that a pass over memory takes for one element.
// ForEachTile counts work in those.
inline constexpr double kOperationsOfElement = 40;

}  // namespace muster::internal
