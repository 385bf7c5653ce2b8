#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddSparseOps(OpTable& /*ops*/) {}

}  // namespace muster::internal
