#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "muster/cluster/task/loaded_part.h"
#include "muster/cluster/task/task.h"
#include "muster/rpc/support/drain.h"

namespace muster::cluster::internal {

// One run of a task's part. A segment runs when its last input comes: on the thread that brings it
// if it is quick, and otherwise on a coroutine. Safe on any thread.
class TaskStep : public std::enable_shared_from_this<TaskStep> {
 public:
  TaskStep(std::shared_ptr<Task> task, std::shared_ptr<const LoadedPart> part, const StepId& id);

  // As Task::Deliver.
  void Deliver(Wires wires, Outgoing outgoing);

  // Its tensors go once the segments that are running have stopped.
  void Cancel(const absl::Status& reason) { cancel_.Cancel(reason); }

 private:
  using Ready = absl::InlinedVector<size_t, 8>;

  std::span<Tensor> ArgumentsOf(size_t segment);
  void Store(Wire wire, Tensor tensor, Ready& ready);
  absl::Status Import(size_t segment);
  bool CanRunHere(size_t segment);
  void Advance(Ready ready, Outgoing outgoing);
  void Start(size_t segment);
  absl::Status Run(size_t segment, Ready& ready, Outgoing& outgoing);

  const std::shared_ptr<Task> task_;
  const Tally tally_;
  const Busy busy_;
  const std::shared_ptr<const LoadedPart> part_;
  const StepId id_;
  const CancelSource cancel_;

  std::mutex mutex_;
  // A segment's arguments are its own once it is ready.
  std::vector<Tensor> arguments_;
  std::vector<size_t> unmet_;  // For each segment, the inputs that have yet to come.
  size_t unfinished_;
  std::vector<Data::Timing> timings_;
};

}  // namespace muster::cluster::internal
