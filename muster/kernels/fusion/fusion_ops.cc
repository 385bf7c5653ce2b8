#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddFusionOps(OpTable& /*ops*/) {}

}  // namespace muster::internal
