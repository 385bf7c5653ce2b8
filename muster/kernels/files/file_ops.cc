#include "muster/kernels/files/file_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddFileOps(OpTable& ops) {
  AddWholeFileOps(ops);
  AddRestoreOp(ops);
}

}  // namespace muster::internal
