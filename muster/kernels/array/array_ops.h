// One function a file of this folder.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddBlockOps(OpTable& ops);
void AddFillOps(OpTable& ops);
void AddGatherOps(OpTable& ops);
void AddJoinOps(OpTable& ops);
void AddPadOps(OpTable& ops);
void AddReorderOps(OpTable& ops);
void AddScatterOps(OpTable& ops);
void AddShapeOps(OpTable& ops);
void AddSliceOps(OpTable& ops);

}  // namespace muster::internal
