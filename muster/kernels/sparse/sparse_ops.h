// One function a file of this folder.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddRaggedOps(OpTable& ops);
void AddSetOps(OpTable& ops);
void AddSparseArithmeticOps(OpTable& ops);
void AddSparseLayoutOps(OpTable& ops);
void AddCountingOps(OpTable& ops);
void AddCrossOps(OpTable& ops);

}  // namespace muster::internal
