#include "muster/kernels/data/data_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddDataOps(OpTable& ops) {
  AddBatchingStages(ops);
  AddCombiningStages(ops);
  AddDatasetReaders(ops);
  AddListOps(ops);
  AddListTensorOps(ops);
  AddMappingStages(ops);
  AddNestingStages(ops);
  AddOptionalOps(ops);
  AddRandomStages(ops);
  AddSelectingStages(ops);
  AddSourceStages(ops);
}

}  // namespace muster::internal
