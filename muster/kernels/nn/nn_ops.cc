#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddNnOps(OpTable& /*ops*/) {}

}  // namespace muster::internal
