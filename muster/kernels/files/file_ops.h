// One function a file.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddWholeFileOps(OpTable& ops);
void AddRestoreOp(OpTable& ops);

}  // namespace muster::internal
