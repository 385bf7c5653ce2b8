#include "muster/kernels/reductions/reduction_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddReductionOps(OpTable& ops) {
  AddDistinctOps(ops);
  AddHistogramOps(ops);
  AddLogScanOps(ops);
  AddOrderingOps(ops);
  AddAxisReductionOps(ops);
  AddSegmentOps(ops);
}

}  // namespace muster::internal
