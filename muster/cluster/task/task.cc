#include "muster/cluster/task/task.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "muster/base/support/overloaded.h"
#include "muster/cluster/task/task_step.h"
#include "muster/kernels/support/handles.h"

namespace muster::cluster::internal {
namespace {

// Both are above what a master allows itself.
constexpr size_t kMostParts = 1 << 17;
constexpr size_t kMostSteps = 1 << 15;

constexpr int64_t kMostDevices = 1 << 16;

}  // namespace

absl::StatusOr<std::shared_ptr<Task>> Task::Create(std::shared_ptr<Host> host, Hello place,
                                                   Observer observer) {
  if (place.to < 0 || place.to >= std::ssize(place.members)) {
    return InvalidArgument("the session has no member ", place.to);
  }
  const auto task = std::make_shared<Task>(host, std::move(observer));
  const Member& member = place.members[place.to];
  for (int number = 0; number < host->num_devices(); ++number) {
    task->devices_.emplace_back(
        *task, NameOfDevice(member, number, host->options().devices.cpu_devices),
        place.isolated ? std::make_shared<SharedState>() : host->shared_state(number));
  }
  const std::weak_ptr weak = task;
  task->mesh_ = std::make_shared<Mesh>(std::move(host), std::move(place),
                                       Mesh::Handlers{[weak](int from, Frame frame) {
                                                        if (const auto self = weak.lock())
                                                          self->Receive(from, std::move(frame));
                                                      },
                                                      [weak](int lost, const absl::Status& status) {
                                                        if (const auto self = weak.lock())
                                                          self->Lose(lost, status);
                                                      }});
  return task;
}

Task::Task(std::shared_ptr<Host> host, Observer observer)
    : host_(std::move(host)), tally_(host_->counts().tasks), observer_(std::move(observer)) {}

Task::~Task() = default;

absl::StatusOr<std::shared_ptr<const Roster>> Task::roster() {
  const std::lock_guard lock(mutex_);
  if (!roster_) return FailedPrecondition("the session's devices have not been counted");
  return roster_;
}

void Task::Receive(int from, Frame frame) {
  const uint64_t request = frame.request;
  const auto respond = [&](Pending<Answer> answer) { Respond(from, request, std::move(answer)); };
  std::visit(
      Overloaded{[&](Data& data) {
                   if (observer_.on_data) observer_.on_data(from, data);
                   if (from != mesh_->self()) Deliver(data.id, std::move(data.wires));
                 },
                 [&](AbortStep& abort) { Abort(abort.step); },
                 [&](FunctionCall& call) { respond(Serve(from, request, std::move(call))); },
                 [&](CancelRequest& cancel) { CancelCalls(from, cancel.request, cancel.request); },
                 [&](Census& census) { respond(Count(census)); },
                 [&](Registration& part) { respond(Register(std::move(part))); },
                 [&](ForgetProgram& forget) {
                   std::unique_lock lock(mutex_);
                   const auto dropped = parts_.extract(forget.program);
                   lock.unlock();
                 },
                 [&](ResetState& reset) { respond(Reset(std::move(reset))); },
                 [&](Goodbye& /*goodbye*/) {
                   Stop(absl::CancelledError("the session was closed"));
                   respond(Answer());
                 },
                 [&](LinkLost& lost) {
                   if (observer_.on_lost) {
                     observer_.on_lost(from, lost.member, lost.failure);
                   } else if (from == kMaster) {
                     mesh_->GiveUp(lost.member, lost.failure);
                   }
                 },
                 [](Hello& /*hello*/) {}, [](Answer& /*answer*/) {}},
      frame.body);
}

void Task::Respond(int member, uint64_t request, Pending<Answer> answer) {
  std::move(answer).OnReady([mesh = mesh_, member, request](absl::StatusOr<Answer> given) {
    const absl::Status failure =
        given.ok() ? mesh->Send(member, {*std::move(given), request}) : given.status();
    if (!failure.ok()) mesh->Send(member, {Answer{failure}, request}).IgnoreError();
  });
}

Pending<Answer> Task::Count(const Census& census) {
  const int own = host_->options().devices.cpu_devices;
  const Answer answer{.cpus = own, .has_gpu = host_->num_devices() > own};
  if (census.cpus.empty()) return answer;
  const auto possible = [](int64_t cpus) { return cpus >= 1 && cpus <= kMaxCpuDevices; };
  if (census.cpus.size() != mesh_->members().size() || census.cpus[mesh_->self()] != own ||
      !std::ranges::all_of(census.cpus, possible) ||
      census.members_with_gpu.size() > census.cpus.size() ||
      std::ranges::count(census.members_with_gpu, mesh_->self()) > (answer.has_gpu ? 1 : 0)) {
    return InvalidArgument("the counts of devices do not fit the session");
  }
  if (std::reduce(census.cpus.begin(), census.cpus.end()) > kMostDevices) {
    return ResourceExhausted("a session may have at most ", kMostDevices, " devices");
  }
  auto roster = std::make_shared<const Roster>(mesh_->members(), census);
  const std::lock_guard lock(mutex_);
  roster_ = std::move(roster);
  return answer;
}

Pending<Answer> Task::Register(Registration registration) {
  return host_->Spawn([self = shared_from_this(),
                       registration = std::move(registration)]() mutable -> absl::StatusOr<Answer> {
    MUSTER_ASSIGN_OR_RETURN(auto part,
                            LoadedPart::Load(std::move(registration.part), *self->host_));
    const std::lock_guard lock(self->mutex_);
    MUSTER_RETURN_IF_ERROR(self->stopped_);
    if (self->parts_.size() >= kMostParts) {
      return ResourceExhausted("a session may have at most ", kMostParts, " kinds of step");
    }
    self->parts_.emplace(registration.program, std::move(part));
    return Answer();
  });
}

Pending<Answer> Task::Reset(ResetState reset) {
  return host_->Spawn([self = shared_from_this(), reset = std::move(reset)] {
    for (TaskDevice& device : self->devices_) {
      const std::lock_guard lock(device.state().mutex);
      EraseContainers(device.state().resources, reset.containers);
    }
    return absl::StatusOr<Answer>(Answer());
  });
}

Pending<Answer> Task::Serve(int from, uint64_t request, FunctionCall call) {
  if (call.device < 0 || call.device >= std::ssize(devices_)) {
    return InvalidArgument("the task has no device ", call.device);
  }
  // Under the session's name, so that no session can choose what another one runs.
  const Digest key = Digester().AddText(mesh_->session()).AddDigest(call.digest).Finish();
  if (call.function) {
    host_->functions().Insert(key, *call.function, call.function->MemorySize());
  } else if (call.function = host_->functions().Find(key); !call.function) {
    return Answer{.needs_function = true};
  }
  const CancelSource cancel;
  {
    const std::lock_guard lock(mutex_);
    MUSTER_RETURN_IF_ERROR(stopped_);
    calls_.insert_or_assign({from, request}, cancel);
  }
  Promise<Answer> promise;
  Pending<Answer> answer = promise.pending();
  TaskDevice& device = devices_[call.device];
  device.Serve(std::move(call), cancel.token())
      .OnReady([self = shared_from_this(), from, request,
                promise = std::move(promise)](absl::StatusOr<Answer> given) mutable {
        std::unique_lock lock(self->mutex_);
        self->calls_.erase({from, request});
        lock.unlock();
        promise.Set(std::move(given));
      });
  return answer;
}

void Task::CancelCalls(int from, uint64_t first, uint64_t last) {
  std::vector<CancelSource> calls;
  {
    const std::lock_guard lock(mutex_);
    const auto end = calls_.upper_bound({from, last});
    for (auto call = calls_.lower_bound({from, first}); call != end; ++call) {
      calls.push_back(call->second);
    }
  }
  for (const CancelSource& call : calls) call.Cancel();
}

// Null if the wires are late, or are only for the master.
absl::StatusOr<std::shared_ptr<TaskStep>> Task::FindOrStart(const StepId& id, const Wires& wires) {
  const std::lock_guard lock(mutex_);
  if (const auto step = steps_.find(id.step); step != steps_.end()) return step->second;
  const auto part = parts_.find(id.program);
  if (part == parts_.end() || aborted_.Find(id.step) ||
      std::ranges::none_of(
          wires, [&](const auto& wire) { return part->second->readings.contains(wire.first); })) {
    return nullptr;
  }
  if (steps_.size() >= kMostSteps) {
    return ResourceExhausted("a task may run at most ", kMostSteps, " steps of a session at once");
  }
  return steps_[id.step] = std::make_shared<TaskStep>(shared_from_this(), part->second, id);
}

void Task::Deliver(const StepId& id, Wires wires, Outgoing outgoing) {
  const absl::StatusOr<std::shared_ptr<TaskStep>> step = FindOrStart(id, wires);
  if (!step.ok()) return FailStep(id, step.status());
  if (*step) return (*step)->Deliver(std::move(wires), std::move(outgoing));
  Send(id, std::move(outgoing));
}

void Task::Send(const StepId& id, Outgoing outgoing) {
  // The master comes last, since the others have more to do.
  for (auto next = outgoing.rbegin(); next != outgoing.rend(); ++next) {
    next->second.id = id;
    const absl::Status sent = mesh_->Send(next->first, {std::move(next->second)});
    if (!sent.ok()) return FailStep(id, sent);
  }
}

void Task::FailStep(const StepId& id, const absl::Status& failure) {
  // Before the step's other segments can fail, for having been cancelled.
  mesh_->Send(kMaster, {Data{.id = id, .failure = failure}}).IgnoreError();
  Abort(id.step);
}

void Task::FinishStep(uint64_t step) {
  std::unique_lock lock(mutex_);
  const auto finished = steps_.extract(step);
  lock.unlock();
}

void Task::Abort(uint64_t step) {
  std::unique_lock lock(mutex_);
  aborted_.Insert(step, true);
  const auto aborted = steps_.extract(step);
  lock.unlock();
  if (aborted) aborted.mapped()->Cancel(absl::CancelledError("the step was aborted"));
}

void Task::Stop(const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  stopped_.Update(reason);
  const auto parts = std::exchange(parts_, {});
  const auto steps = std::exchange(steps_, {});
  const auto calls = std::exchange(calls_, {});
  lock.unlock();
  for (const auto& [id, step] : steps) step->Cancel(reason);
  for (const auto& [id, call] : calls) call.Cancel(reason);
}

bool Task::stopped() {
  const std::lock_guard lock(mutex_);
  return !stopped_.ok();
}

void Task::Close(const absl::Status& reason) {
  const auto keep = shared_from_this();
  Stop(reason);
  mesh_->Close(reason);
  if (observer_.on_closed) observer_.on_closed();
}

void Task::Lose(int member, const absl::Status& status) {
  if (member == kMaster) return Close(status);
  // The master tells everyone, since only the end that dialled a link soon notices a frozen task.
  const int told = mesh_->self() == kMaster ? static_cast<int>(mesh_->members().size()) : 1;
  for (int other = 0; other < told; ++other) {
    mesh_->Send(other, {LinkLost{member, status}}).IgnoreError();
  }
  CancelCalls(member, 0, std::numeric_limits<uint64_t>::max());
}

}  // namespace muster::cluster::internal
