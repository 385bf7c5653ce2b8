#include "muster/kernels/state/state_ops.h"

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/internal/families.h"
#include "muster/kernels/state/references.h"

namespace muster::internal {

void AddStateOps(OpTable& ops) {
  AddAccumulatorOps(ops);
  AddOptimizerOps(ops);
  AddQueueOps(ops);
  AddTableOps(ops);
  AddVariableOps(ops);
  AddLowering(ops, LowerReferences);
}

}  // namespace muster::internal
