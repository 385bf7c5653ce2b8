#pragma once

#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "muster/engine/support/run_context.h"
#include "muster/executors/internal/calls.h"

namespace muster::internal {

// Whether it is sequence_map, sequence_reduce or sequence_sum.
bool IsSequenceIntrinsic(std::string_view uri);

// `caller` runs the leaves of the function that the intrinsic is given.
absl::StatusOr<Value> CallSequenceIntrinsic(const Computation& intrinsic,
                                            std::optional<Value> argument, DirectCaller& caller,
                                            RunContext& run);

// Visits at most `limit` elements, with their fields in declared order. Without an element type, an
// element is its one component or a tuple of them.
absl::Status ForEachElement(const Sequence& sequence, int64_t limit, RunContext& run,
                            absl::FunctionRef<absl::Status(Value)> visit);

}  // namespace muster::internal
