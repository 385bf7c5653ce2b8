// Applying an op's signature to a node.
#pragma once

#include "absl/status/statusor.h"
#include "muster/engine/op_table.h"

namespace muster::internal {

absl::Status CheckInputCount(const Op& op, const Attrs& attrs, int count);

absl::StatusOr<int> CountOutputs(const Op& op, const Attrs& attrs);

}  // namespace muster::internal
