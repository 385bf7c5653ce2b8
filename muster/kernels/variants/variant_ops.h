// One function a file.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddCompositeOps(OpTable& ops);
void AddListOps(OpTable& ops);
void AddListTensorOps(OpTable& ops);
void AddOptionalOps(OpTable& ops);
void AddTensorArrayOps(OpTable& ops);
void AddTensorProtoOps(OpTable& ops);
void AddVariantArrayOps(OpTable& ops);

}  // namespace muster::internal
