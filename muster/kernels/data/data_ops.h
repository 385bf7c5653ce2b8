// One function a file.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddBatchingStages(OpTable& ops);
void AddCacheStage(OpTable& ops);
void AddCombiningStages(OpTable& ops);
void AddDatasetGraphOps(OpTable& ops);
void AddDatasetReaders(OpTable& ops);
void AddFileStages(OpTable& ops);
void AddGeneratorStage(OpTable& ops);
void AddIteratorOps(OpTable& ops);
void AddMappingStages(OpTable& ops);
void AddNestingStages(OpTable& ops);
void AddRandomStages(OpTable& ops);
void AddSelectingStages(OpTable& ops);
void AddSourceStages(OpTable& ops);
void AddSqlStage(OpTable& ops);
void AddCsvStage(OpTable& ops);
void AddExampleStage(OpTable& ops);

}  // namespace muster::internal
