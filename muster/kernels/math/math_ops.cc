#include "muster/kernels/math/math_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddMathOps(OpTable& ops) {
  AddElementwiseOps(ops);
  AddCompoundOps(ops);  // After the elementwise ops, since it replaces two of their kernels.
  AddCastOps(ops);
  AddSelectOps(ops);
  AddBetaOp(ops);
  AddQuantizationOps(ops);
}

}  // namespace muster::internal
