// One function a file.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddImageDecodingOps(OpTable& ops);
void AddSoundOps(OpTable& ops);

}  // namespace muster::internal
