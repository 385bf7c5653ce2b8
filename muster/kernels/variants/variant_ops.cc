#include "muster/kernels/variants/variant_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddVariantOps(OpTable& ops) {
  AddCompositeOps(ops);
  AddListOps(ops);
  AddListTensorOps(ops);
  AddOptionalOps(ops);
  AddTensorArrayOps(ops);
  AddTensorProtoOps(ops);
  AddVariantArrayOps(ops);
}

}  // namespace muster::internal
