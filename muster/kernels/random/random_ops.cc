#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddRandomOps(OpTable& /*ops*/) {}

}  // namespace muster::internal
