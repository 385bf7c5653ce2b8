#include "muster/executors/support/listing.h"

#include <utility>

#include "muster/engine/support/dataset.h"
#include "muster/engine/support/engine.h"
#include "muster/executors/eager/sequence_intrinsics.h"
#include "muster/kernels/standard_ops.h"
#include "muster/kernels/support/cardinality.h"

namespace muster::internal {
namespace {

absl::Status TooMany(const ListingBudget& budget) {
  return ResourceExhausted("a sequence of more than ", budget.elements,
                           " elements cannot be sent as a list");
}

}  // namespace

absl::StatusOr<std::vector<Value>> ListElements(const Sequence& sequence, ListingBudget& budget,
                                                const CancelToken& cancel,
                                                EngineOptions engine) try {
  MUSTER_RETURN_IF_ERROR(cancel.status());
  if (!engine.ops) engine.ops = StandardOps();
  Engine reader(std::move(engine));
  RunContext run(reader, cancel, RandomKey::Fresh());
  MUSTER_ASSIGN_OR_RETURN(const Tensor dataset, SequenceToDataset(sequence, run));
  MUSTER_ASSIGN_OR_RETURN(const bool too_long, IsKnownToExceed(dataset, budget.elements));
  if (too_long) return TooMany(budget);

  std::vector<Value> elements;
  MUSTER_RETURN_IF_ERROR(ForEachElement(sequence, budget.elements + 1, run, [&](Value element) {
    if (std::ssize(elements) == budget.elements) return TooMany(budget);
    const size_t bytes = element.MemorySize();
    if (bytes > budget.bytes) return ResourceExhausted("the sequences are too large to list");
    budget.bytes -= bytes;
    elements.push_back(std::move(element));
    return absl::OkStatus();
  }));
  return elements;
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster::internal
