// One function a file of this folder.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddDecompositionOps(OpTable& ops);
void AddDiagonalOps(OpTable& ops);
void AddEinsumOp(OpTable& ops);
void AddFourierOps(OpTable& ops);

}  // namespace muster::internal
