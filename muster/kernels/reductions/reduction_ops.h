// One function a file.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddDistinctOps(OpTable& ops);
void AddHistogramOps(OpTable& ops);
void AddLogScanOps(OpTable& ops);
void AddOrderingOps(OpTable& ops);
void AddAxisReductionOps(OpTable& ops);
void AddSegmentOps(OpTable& ops);

}  // namespace muster::internal
