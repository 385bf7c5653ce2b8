// Tensor lists and optionals, which loops and the gradients of conditionals use to pass tensors on.
// Once loops are unrolled it is known which tensor each item is, so a static step has neither.
#pragma once

#include "muster/engine/recording/step_writer.h"

namespace muster::internal {

bool IsListOp(const FlowNode& node, const TracedList& inputs);

// Fails with UNIMPLEMENTED if data decides an index or a length.
absl::StatusOr<TracedList> TraceListOp(StepWriter& writer, const FlowNode& node,
                                       const TracedList& inputs);

}  // namespace muster::internal
