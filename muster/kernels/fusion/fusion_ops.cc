#include "muster/kernels/fusion/elementwise_fusion.h"
#include "muster/kernels/fusion/network_fusion.h"
#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddFusionOps(OpTable& ops) {
  // Products take their updates before chains can. Updates are ordered last, since a fused node
  // runs later than some of those that it replaces.
  AddMatMulUpdateOps(ops);
  ops.AddOptimization(FuseNetworks);
  AddElementwiseFusion(ops);
  ops.AddOptimization(DelayUpdates);
}

}  // namespace muster::internal
