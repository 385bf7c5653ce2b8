#include "muster/cluster/task/task_device.h"

#include <utility>

#include "muster/cluster/task/task.h"

namespace muster::cluster::internal {
namespace {

// Asks without the function, which the other task usually has, and again with it if not.
Pending<Answer> AskForCall(const std::shared_ptr<Task>& task, int member, FunctionCall call,
                           const CancelToken& cancel) {
  FunctionCall bare = call;
  bare.function.reset();
  Promise<Answer> promise;
  Pending<Answer> result = promise.pending();
  task->mesh()
      .Ask(member, std::move(bare), cancel)
      .OnReady([task, member, call = std::move(call), cancel,
                promise = std::move(promise)](absl::StatusOr<Answer> first) mutable {
        if (!first.ok() || !first->needs_function) return promise.Set(std::move(first));
        task->mesh()
            .Ask(member, std::move(call), cancel)
            .OnReady([promise = std::move(promise)](absl::StatusOr<Answer> second) mutable {
              promise.Set(std::move(second));
            });
      });
  return result;
}

}  // namespace

TaskDevice::TaskDevice(Task& task, DeviceName name, std::shared_ptr<SharedState> state)
    : task_(task), name_(std::move(name)), state_(std::move(state)), handles_(name_) {}

TaskDevice::~TaskDevice() {
  const std::lock_guard lock(state_->mutex);
  handles_.reset();
  session_resources = {};
}

Pending<std::vector<Tensor>> TaskDevice::Call(const DeviceName& target, DeviceCall call,
                                              const CancelToken& cancel) {
  const std::shared_ptr<Task> task = task_.shared_from_this();
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<const Roster> roster, task->roster());
  const std::vector<int> matching = roster->Matching(target);
  if (matching.empty()) return roster->NoSuchDevice(target.ToString());
  const Roster::Entry& device = (*roster)[matching.front()];

  for (Tensor& argument : call.arguments) handles_->Export(argument);
  FunctionCall sent{device.number, call.function.digest(),
                    call.function, std::move(call.arguments),
                    call.key,      call.depth};
  Pending<Answer> answer = device.member == task->mesh().self()
                               ? task->device(device.number).Serve(std::move(sent), cancel)
                               : AskForCall(task, device.member, std::move(sent), cancel);
  return std::move(answer).Then([this, task](Answer given) -> absl::StatusOr<std::vector<Tensor>> {
    for (Tensor& result : given.results) MUSTER_RETURN_IF_ERROR(handles_->Import(result));
    return std::move(given.results);
  });
}

Pending<Answer> TaskDevice::Serve(FunctionCall call, const CancelToken& cancel) {
  return task_.host().Spawn([this, task = task_.shared_from_this(), call = std::move(call),
                             cancel]() mutable -> absl::StatusOr<Answer> {
    Host& host = task->host();
    const Tally tally(host.counts().calls);
    for (Tensor& argument : call.arguments) {
      if (!argument.valid()) return InvalidArgument("an argument of a call is missing");
      MUSTER_RETURN_IF_ERROR(handles_->Import(argument));
    }
    Engine& engine = HasForeignHandle(call.arguments) ? host.forwarding_engine(call.device)
                                                      : host.engine(call.device);
    Answer answer;
    MUSTER_ASSIGN_OR_RETURN(
        answer.results,
        RunDeviceCall(engine, {*call.function, std::move(call.arguments), call.key, call.depth},
                      cancel, site()));
    for (Tensor& result : answer.results) handles_->Export(result);
    return answer;
  });
}

}  // namespace muster::cluster::internal
