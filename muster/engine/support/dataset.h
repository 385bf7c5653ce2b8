#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/engine/support/run_context.h"
#include "muster/values/sequence.h"

namespace muster::internal {

// One pass over a dataset, on one thread. It keeps its dataset alive.
class Iterator {
 public:
  virtual ~Iterator() = default;

  // Replaces `element` with the next one's components, or gives false at the end.
  virtual absl::StatusOr<bool> Next(RunContext& run, std::vector<Tensor>& element) = 0;
};

// Starts a pass over a sequence. Components come in the dataset's order. A reader that stops only
// at the end says so, and its pass soon fails if there is none.
absl::StatusOr<std::unique_ptr<Iterator>> IterateSequence(const Sequence& sequence, RunContext& run,
                                                          bool to_end = false);

// The variant tensor that stands for a sequence inside a graph, and the reverse.
absl::StatusOr<Tensor> SequenceToDataset(const Sequence& sequence, RunContext& run);
absl::StatusOr<Sequence> DatasetToSequence(const Tensor& dataset, std::optional<Type> element_type);

}  // namespace muster::internal
