#include "muster/kernels/sparse/sparse_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddSparseOps(OpTable& ops) {
  AddRaggedOps(ops);
  AddSetOps(ops);
  AddSparseArithmeticOps(ops);
  AddSparseLayoutOps(ops);
  AddCountingOps(ops);
  AddCrossOps(ops);
}

}  // namespace muster::internal
