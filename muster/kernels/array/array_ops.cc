#include "muster/kernels/array/array_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddArrayOps(OpTable& ops) {
  AddBlockOps(ops);
  AddFillOps(ops);
  AddGatherOps(ops);
  AddJoinOps(ops);
  AddPadOps(ops);
  AddReorderOps(ops);
  AddScatterOps(ops);
  AddShapeOps(ops);
  AddSliceOps(ops);
}

}  // namespace muster::internal
