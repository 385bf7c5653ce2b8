#include "muster/kernels/control/control_ops.h"

#include "muster/engine/internal/structural_ops.h"
#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddControlOps(OpTable& ops) {
  AddStructuralOps(ops);
  AddCheckOps(ops);
  AddFunctionalOps(ops);
  AddRemoteCall(ops);
  AddGrapplerOps(ops);
  ops.AddLowering(MoveChannelsLast);  // After fused ops are taken apart.
}

}  // namespace muster::internal
