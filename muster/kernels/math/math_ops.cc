#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddMathOps(OpTable& /*ops*/) {}

}  // namespace muster::internal
