#include "muster/kernels/data/data_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddDataOps(OpTable& ops) {
  AddBatchingStages(ops);
  AddCacheStage(ops);
  AddCombiningStages(ops);
  AddDatasetGraphOps(ops);
  AddDatasetReaders(ops);
  AddFileStages(ops);
  AddGeneratorStage(ops);
  AddIteratorOps(ops);
  AddMappingStages(ops);
  AddNestingStages(ops);
  AddRandomStages(ops);
  AddSelectingStages(ops);
  AddSourceStages(ops);
  AddSqlStage(ops);
  AddCsvStage(ops);
  AddExampleStage(ops);
}

}  // namespace muster::internal
