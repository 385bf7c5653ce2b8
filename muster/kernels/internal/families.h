// One function a subfolder, which adds the ops of all its files.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddArrayOps(OpTable& ops);
void AddControlOps(OpTable& ops);
void AddDataOps(OpTable& ops);
void AddFileOps(OpTable& ops);
void AddFusionOps(OpTable& ops);
void AddImageOps(OpTable& ops);
void AddLinalgOps(OpTable& ops);
void AddMathOps(OpTable& ops);
void AddMediaOps(OpTable& ops);
void AddNnOps(OpTable& ops);
void AddProductOps(OpTable& ops);
void AddRandomOps(OpTable& ops);
void AddReductionOps(OpTable& ops);
void AddSparseOps(OpTable& ops);
void AddStateOps(OpTable& ops);
void AddTextOps(OpTable& ops);
void AddTorchOps(OpTable& ops);
void AddVariantOps(OpTable& ops);

}  // namespace muster::internal
