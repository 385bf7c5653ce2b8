#include "muster/kernels/data/data_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddDataOps(OpTable& ops) {
  AddBatchingStages(ops);
  AddCacheStage(ops);
  AddCombiningStages(ops);
  AddCompositeOps(ops);
  AddDatasetGraphOps(ops);
  AddDatasetReaders(ops);
  AddFileStages(ops);
  AddGeneratorStage(ops);
  AddIteratorOps(ops);
  AddListOps(ops);
  AddListTensorOps(ops);
  AddMappingStages(ops);
  AddNestingStages(ops);
  AddOptionalOps(ops);
  AddRandomStages(ops);
  AddRestoreOp(ops);
  AddSelectingStages(ops);
  AddSourceStages(ops);
  AddSqlStage(ops);
  AddTensorArrayOps(ops);
  AddTensorProtoOps(ops);
  AddVariantArrayOps(ops);
  AddFileOps(ops);
  AddCsvStage(ops);
  AddExampleStage(ops);
}

}  // namespace muster::internal
