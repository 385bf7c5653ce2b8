// One function a file.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddCastOps(OpTable& ops);
void AddCompoundOps(OpTable& ops);
void AddDistinctOps(OpTable& ops);
void AddElementwiseOps(OpTable& ops);
void AddHistogramOps(OpTable& ops);
void AddOrderingOps(OpTable& ops);
void AddReductionOps(OpTable& ops);
void AddSegmentOps(OpTable& ops);
void AddSelectOps(OpTable& ops);
void AddLogScanOps(OpTable& ops);
void AddBetaOp(OpTable& ops);
void AddQuantizationOps(OpTable& ops);

}  // namespace muster::internal
