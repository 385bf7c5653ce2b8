#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddLinalgOps(OpTable& /*ops*/) {}

}  // namespace muster::internal
