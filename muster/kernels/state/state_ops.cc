#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddStateOps(OpTable& /*ops*/) {}

}  // namespace muster::internal
