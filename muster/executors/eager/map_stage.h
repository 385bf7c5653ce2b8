#pragma once

#include "muster/engine/op_table.h"
#include "muster/values/value.h"

namespace muster::internal {

// The sequence with one more stage, a MapDataset that TensorFlow can load too. The sequence has an
// element type, and `mapped` is that of the function's result. Fails if Flatten does.
absl::StatusOr<Sequence> AppendMapStage(const Sequence& sequence, const Value& function,
                                        const Type& mapped, const OpTable& ops);

}  // namespace muster::internal
