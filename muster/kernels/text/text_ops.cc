#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddTextOps(OpTable& /*ops*/) {}

}  // namespace muster::internal
