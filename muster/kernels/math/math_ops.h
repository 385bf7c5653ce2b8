// One function a file.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddCastOps(OpTable& ops);
void AddCompoundOps(OpTable& ops);
void AddElementwiseOps(OpTable& ops);
void AddSelectOps(OpTable& ops);
void AddBetaOp(OpTable& ops);
void AddQuantizationOps(OpTable& ops);

}  // namespace muster::internal
