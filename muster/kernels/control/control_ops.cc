#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddControlOps(OpTable& /*ops*/) {}

}  // namespace muster::internal
