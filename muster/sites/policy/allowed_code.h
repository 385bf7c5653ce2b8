// The closed set of ops and intrinsics that a site runs.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "muster/values/value.h"

namespace muster::internal {

// How many nodes there are of each op.
using OpCounts = std::map<std::string, int64_t>;

// Fails, with the reason, if anything in the value could do more than compute on its arguments. It
// looks at every graph and function in it, whether or not they would run, and counts their ops.
absl::Status CheckCode(const Value& value, OpCounts& ops);

}  // namespace muster::internal
