// One function a file of this family, which adds its ops.
#pragma once

#include <string_view>

#include "muster/engine/op_table.h"

namespace muster::internal {

// ReluGrad(MaxPoolGrad(x, y, dy), x), with the inputs and attributes of the MaxPoolGrad.
inline constexpr std::string_view kMaxPoolReluGradOp = "_MusterMaxPoolReluGrad";

// With this attribute, ReluGrad gives 0 where the unit is off even if the gradient is not finite,
// as in PyTorch.
inline constexpr std::string_view kOffIsZeroAttr = "_off_is_zero";

void AddActivationOps(OpTable& ops);
void AddBatchNormOps(OpTable& ops);
void AddBiasOps(OpTable& ops);
void AddConvolutionOps(OpTable& ops);
void AddCtcOps(OpTable& ops);
void AddPoolingOps(OpTable& ops);
void AddResizeOps(OpTable& ops);
void AddSoftmaxOps(OpTable& ops);
void AddResponseNormalizationOps(OpTable& ops);
void AddVolumeOps(OpTable& ops);

}  // namespace muster::internal
