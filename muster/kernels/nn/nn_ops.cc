#include "muster/kernels/nn/nn_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddNnOps(OpTable& ops) {
  AddActivationOps(ops);
  AddBatchNormOps(ops);
  AddBiasOps(ops);
  AddConvolutionOps(ops);
  AddCtcOps(ops);
  AddPoolingOps(ops);
  AddResizeOps(ops);
  AddSoftmaxOps(ops);
  AddResponseNormalizationOps(ops);
  AddVolumeOps(ops);
}

}  // namespace muster::internal
