// One function a file of this family, which adds its ops.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddActivationOps(OpTable& ops);
void AddBatchNormOps(OpTable& ops);
void AddBiasOps(OpTable& ops);
void AddConvolutionOps(OpTable& ops);
void AddMatMulOps(OpTable& ops);
void AddPoolingOps(OpTable& ops);
void AddResizeOps(OpTable& ops);
void AddSoftmaxOps(OpTable& ops);

}  // namespace muster::internal
