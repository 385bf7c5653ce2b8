// Keras's optimisers merge the repeated rows of a sparse gradient with Unique, whose result has a
// length that data decides. A static step keeps all the rows instead, and gives each the total of
// its equals. That is right for work on single rows, and an update then counts each index once.
#pragma once

#include "muster/engine/recording/step_writer.h"

namespace muster::internal {

// Whether the node is a Unique of data, or reads what follows from one.
bool InvolvesUnique(const FlowNode& node, const TracedList& inputs);

// Fails with UNIMPLEMENTED for any use that could tell the repeated rows from merged ones.
absl::StatusOr<TracedList> TraceWithUnique(StepWriter& writer, const OpTable& ops,
                                           const FlowNode& node, const TracedList& inputs);

}  // namespace muster::internal
