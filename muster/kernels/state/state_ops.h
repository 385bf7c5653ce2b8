// One function a file of this folder, which adds its ops.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddAccumulatorOps(OpTable& ops);
void AddOptimizerOps(OpTable& ops);
void AddQueueOps(OpTable& ops);
void AddTableOps(OpTable& ops);
void AddVariableOps(OpTable& ops);

}  // namespace muster::internal
