#include "muster/kernels/fusion/elementwise_fusion.h"
#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddFusionOps(OpTable& ops) { AddElementwiseFusion(ops); }

}  // namespace muster::internal
