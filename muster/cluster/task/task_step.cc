#include "muster/cluster/task/task_step.h"

#include <algorithm>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/time/clock.h"
#include "muster/base/support/system/clocks.h"

namespace muster::cluster::internal {
namespace {

// A step's nodes have different names, so its segments draw from one key, and where a node is
// placed does not change its draws. Only their clocks must differ.
RandomKey KeyOfSegment(RandomKey key, const Mesh& mesh, size_t segment, size_t num_segments) {
  const auto task = static_cast<uint32_t>(mesh.self());
  const auto num_tasks = static_cast<uint32_t>(mesh.members().size());
  if (!key.has_simulated_clock()) return ForProcess(key, task, num_tasks);
  key.clock_phase = task;
  const double share = 1.0 / static_cast<double>(num_segments);
  const double from = static_cast<double>(segment) * share;
  return WithPartOfTime(WithStepForCohort(key, num_tasks), from, from + share);
}

}  // namespace

TaskStep::TaskStep(std::shared_ptr<Task> task, std::shared_ptr<const LoadedPart> part,
                   const StepId& id)
    : task_(std::move(task)),
      tally_(task_->host().counts().steps),
      part_(std::move(part)),
      id_(id),
      arguments_(part_->num_arguments),
      unfinished_(part_->segments.size()) {
  unmet_.reserve(unfinished_);
  for (const LoadedSegment& loaded : part_->segments) {
    unmet_.push_back(loaded.segment().inputs.size());
  }
}

std::span<Tensor> TaskStep::ArgumentsOf(size_t segment) {
  const LoadedSegment& loaded = part_->segments[segment];
  return std::span(arguments_).subspan(loaded.first_argument(), loaded.segment().inputs.size());
}

// The last reader takes the tensor, so that a sole one may write in it.
void TaskStep::Store(Wire wire, Tensor tensor, Ready& ready) {
  const auto found = part_->readings.find(wire);
  if (found == part_->readings.end()) return;
  const auto store = [&](const LoadedPart::Reading& reading, Tensor argument) {
    if (unmet_[reading.segment] == 0) return;
    arguments_[reading.argument] = std::move(argument);
    if (--unmet_[reading.segment] == 0) ready.push_back(reading.segment);
  };
  for (size_t i = 0; i + 1 < found->second.size(); ++i) store(found->second[i], tensor);
  store(found->second.back(), std::move(tensor));
}

void TaskStep::Deliver(Wires wires, Outgoing outgoing) {
  Ready ready;
  {
    const std::lock_guard lock(mutex_);
    for (auto& [wire, tensor] : wires) Store(wire, std::move(tensor), ready);
  }
  Advance(std::move(ready), std::move(outgoing));
}

absl::Status TaskStep::Import(size_t segment) {
  HandleTable& handles = task_->device(part_->segments[segment].segment().device).handles();
  for (Tensor& argument : ArgumentsOf(segment)) MUSTER_RETURN_IF_ERROR(handles.Import(argument));
  return absl::OkStatus();
}

// This may be a network thread, which should not queue for a device that is busy either.
bool TaskStep::CanRunHere(size_t segment) {
  const LoadedSegment& loaded = part_->segments[segment];
  return loaded.IsQuick(ArgumentsOf(segment)) &&
         std::unique_lock(task_->device(loaded.segment().device).state().mutex, std::try_to_lock);
}

void TaskStep::Advance(Ready ready, Outgoing outgoing) {
  constexpr int kMostRunHere = 16;
  int run_here = 0;
  Ready slow;
  for (size_t next = 0; next < ready.size(); ++next) {
    const size_t segment = ready[next];
    absl::Status status = Import(segment);
    if (status.ok() && run_here < kMostRunHere && CanRunHere(segment)) {
      ++run_here;
      status = Run(segment, ready, outgoing);
    } else {
      slow.push_back(segment);
    }
    if (!status.ok()) return task_->FailStep(id_, status);
  }
  task_->Send(id_, std::move(outgoing));
  for (const size_t segment : slow) Start(segment);
}

void TaskStep::Start(size_t segment) {
  task_->host().scheduler()->Post([self = shared_from_this(), segment] {
    const absl::Status started = StartCoroutine(self->task_->host().scheduler(), [self, segment] {
      Ready ready;
      Outgoing outgoing;
      const absl::Status status = self->Run(segment, ready, outgoing);
      if (!status.ok()) return self->task_->FailStep(self->id_, status);
      self->Advance(std::move(ready), std::move(outgoing));
    });
    if (!started.ok()) self->task_->FailStep(self->id_, started);
  });
}

absl::Status TaskStep::Run(size_t segment, Ready& ready, Outgoing& outgoing) try {
  const LoadedSegment& loaded = part_->segments[segment];
  const std::vector<Segment::Output>& outputs = loaded.segment().outputs;
  TaskDevice& device = task_->device(loaded.segment().device);
  const std::span<Tensor> arguments = ArgumentsOf(segment);
  const bool had_all = std::ranges::all_of(arguments, &Tensor::valid);
  const size_t argument_bytes = BytesOf(arguments);

  absl::FixedArray<Tensor, 8> results(outputs.size());
  const int64_t start = absl::GetCurrentTimeNanos();
  const absl::Status status = loaded.Run(
      task_->host(), device.site(), cancel_.token(),
      KeyOfSegment(id_.key, task_->mesh(), segment, part_->segments.size()), arguments, results);
  const int64_t nanos = absl::GetCurrentTimeNanos() - start;
  loaded.NoteDuration(argument_bytes, nanos);
  if (!status.ok()) return Annotate(status, "on ", device.name());

  const bool ran = had_all || std::ranges::any_of(results, &Tensor::valid);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].leaves_device) device.handles().Export(results[i]);
    for (const int64_t member : outputs[i].members) {
      outgoing[member].wires.emplace_back(outputs[i].wire, results[i]);
    }
  }
  std::unique_lock lock(mutex_);
  for (size_t i = 0; i < outputs.size(); ++i) Store(outputs[i].wire, std::move(results[i]), ready);
  if (part_->traced && ran) timings_.push_back({segment, start, nanos});
  if (--unfinished_ > 0) return absl::OkStatus();
  outgoing[kMaster].done = true;
  outgoing[kMaster].timings = std::move(timings_);
  lock.unlock();
  task_->FinishStep(id_.step);
  return absl::OkStatus();
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster::cluster::internal
