#include "muster/engine/support/dataset.h"

#include <chrono>
#include <utility>

#include "muster/base/limits.h"
#include "muster/engine/support/dataset_object.h"
#include "muster/engine/support/engine.h"
#include "muster/values/support/own_count.h"

namespace muster::internal {
namespace {

absl::Status ExpectDataset(const Tensor& tensor) {
  if (tensor.object<Dataset>() != nullptr) return absl::OkStatus();
  return InvalidArgument("expected a dataset, but got ", tensor.TypeString());
}

class EndlessPass final : public Iterator {
 public:
  explicit EndlessPass(std::unique_ptr<Iterator> pass) : pass_(std::move(pass)) {}

  absl::StatusOr<bool> Next(RunContext& run, std::vector<Tensor>& element) override {
    MUSTER_ASSIGN_OR_RETURN(const bool more, pass_->Next(run, element));
    const std::chrono::duration<double> most(GetLimits().max_endless_seconds);
    if (!more || Clock::now() - start_ < most) return more;
    return ResourceExhausted("the dataset is endless, so its reduction was stopped after ",
                             most.count(), " s (max-endless-seconds); give it an end with take()");
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::unique_ptr<Iterator> pass_;
  const Clock::time_point start_ = Clock::now();
};

}  // namespace

std::unique_ptr<Iterator> Dataset::IterateToEnd() const {
  return endless() ? std::make_unique<EndlessPass>(Iterate()) : Iterate();
}

absl::StatusOr<std::unique_ptr<Iterator>> IterateSequence(const Sequence& sequence, RunContext& run,
                                                          bool to_end) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor handle, SequenceToDataset(sequence, run));
  const Dataset& dataset = *handle.object<Dataset>();
  return to_end ? dataset.IterateToEnd() : dataset.Iterate();
}

absl::StatusOr<Tensor> SequenceToDataset(const Sequence& sequence, RunContext& run) {
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan,
                          run.engine.Compile(sequence.graph()));
  // Sequences name their nodes alike, so each makes its tables and variables apart from the rest.
  RunContext own(run.engine, run.cancel, run.NextRandomKey());
  own.depth = run.depth;
  own.node = own.key.low;  // For the same reason, their random ops must not count as one node.
  // Many clients' rows are often parts of one tensor.
  std::vector<Tensor> arguments;
  arguments.reserve(sequence.bound().size());
  for (const Tensor& bound : sequence.bound()) arguments.push_back(WithOwnCount(bound));
  Tensor dataset;
  MUSTER_RETURN_IF_ERROR(plan->Run(own, arguments, {&dataset, 1}));
  MUSTER_RETURN_IF_ERROR(ExpectDataset(dataset));
  return dataset;
}

absl::StatusOr<Sequence> DatasetToSequence(const Tensor& dataset,
                                           std::optional<Type> element_type) {
  MUSTER_RETURN_IF_ERROR(ExpectDataset(dataset));
  return dataset.object<Dataset>()->ToSequence(std::move(element_type));
}

}  // namespace muster::internal
