#include "muster/kernels/linalg/linalg_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddLinalgOps(OpTable& ops) {
  AddDecompositionOps(ops);
  AddDiagonalOps(ops);
  AddEinsumOp(ops);
  AddFourierOps(ops);
}

}  // namespace muster::internal
