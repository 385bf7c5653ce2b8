// One function a file of this folder, which adds its ops.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddByteDecodingOps(OpTable& ops);
void AddCsvOps(OpTable& ops);
void AddExampleOps(OpTable& ops);
void AddFormattingOps(OpTable& ops);
void AddHashingOps(OpTable& ops);
void AddJoiningOps(OpTable& ops);
void AddRegexOps(OpTable& ops);
void AddSplittingOps(OpTable& ops);
void AddSubstringOps(OpTable& ops);
void AddUnicodeOps(OpTable& ops);
void AddSequenceExampleOps(OpTable& ops);

}  // namespace muster::internal
