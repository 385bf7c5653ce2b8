#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/fusion/elementwise_fusion.h"
#include "muster/kernels/fusion/network_fusion.h"
#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddFusionOps(OpTable& ops) {
  // Products take their updates before chains can. Updates are ordered last, since a fused node
  // runs later than some of those that it replaces.
  AddMatMulUpdateOps(ops);
  AddOptimization(ops, FuseNetworks);
  AddElementwiseFusion(ops);
  AddOptimization(ops, DelayUpdates);
}

}  // namespace muster::internal
