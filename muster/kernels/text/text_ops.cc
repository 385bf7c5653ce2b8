#include "muster/kernels/text/text_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddTextOps(OpTable& ops) {
  AddByteDecodingOps(ops);
  AddCsvOps(ops);
  AddExampleOps(ops);
  AddFormattingOps(ops);
  AddHashingOps(ops);
  AddJoiningOps(ops);
  AddRegexOps(ops);
  AddSplittingOps(ops);
  AddSubstringOps(ops);
  AddUnicodeOps(ops);
  AddSequenceExampleOps(ops);
}

}  // namespace muster::internal
