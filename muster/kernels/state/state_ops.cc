#include "muster/kernels/state/state_ops.h"

#include "muster/kernels/internal/families.h"
#include "muster/kernels/state/references.h"

namespace muster::internal {

void AddStateOps(OpTable& ops) {
  AddAccumulatorOps(ops);
  AddOptimizerOps(ops);
  AddQueueOps(ops);
  AddTableOps(ops);
  AddVariableOps(ops);
  ops.AddLowering(LowerReferences);
}

}  // namespace muster::internal
