// Applying an op's signature to a node.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "muster/engine/op_table.h"

namespace muster::internal {

absl::Status CheckInputCount(const Op& op, const Attrs& attrs, int count);

absl::StatusOr<int> CountOutputs(const Op& op, const Attrs& attrs);

// The position among all outputs of the first tensor of the named one.
absl::StatusOr<int> FindOutput(const Op& op, const Attrs& attrs, std::string_view name);

}  // namespace muster::internal
