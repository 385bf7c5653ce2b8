#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddDataOps(OpTable& /*ops*/) {}

}  // namespace muster::internal
