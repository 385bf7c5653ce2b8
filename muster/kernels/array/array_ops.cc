#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddArrayOps(OpTable& /*ops*/) {}

}  // namespace muster::internal
