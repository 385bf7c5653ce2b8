#include "muster/kernels/torch/torch_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddTorchOps(OpTable& ops) {
  AddTorchAttentionOps(ops);
  AddTorchCtcOps(ops);
  AddTorchNllLossOps(ops);
  AddTorchNormalizationOps(ops);
  AddTorchPoolingOps(ops);
  AddTorchRecurrenceOps(ops);
  AddTorchResampleOps(ops);
  AddTorchSoftmaxOps(ops);
}

}  // namespace muster::internal
