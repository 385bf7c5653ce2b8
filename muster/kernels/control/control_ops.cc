#include "muster/kernels/control/control_ops.h"

#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/structural_ops.h"
#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddControlOps(OpTable& ops) {
  AddStructuralOps(ops);
  AddCheckOps(ops);
  AddFunctionalOps(ops);
  AddRemoteCall(ops);
  AddGrapplerOps(ops);
  AddLowering(ops, MoveChannelsLast);  // After fused ops are taken apart.
}

}  // namespace muster::internal
