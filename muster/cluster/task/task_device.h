// A task's devices, and the calls between those of a session.
#pragma once

#include <memory>

#include "muster/cluster/internal/frames.h"
#include "muster/cluster/task/forwarding.h"
#include "muster/engine/support/device.h"
#include "muster/engine/support/shared_state.h"

namespace muster::cluster::internal {

class Task;

// The task owns it, and whatever runs on it keeps the task alive.
class TaskDevice final : public Device {
 public:
  TaskDevice(Task& task, DeviceName name, std::shared_ptr<SharedState> state);
  ~TaskDevice() override;

  const DeviceName& name() const override { return name_; }
  Pending<std::vector<Tensor>> Call(const DeviceName& target, DeviceCall call,
                                    const CancelToken& cancel) override;

  // The other end of Call.
  Pending<Answer> Serve(FunctionCall call, const CancelToken& cancel);

  RunSite site() { return {state_.get(), this}; }
  SharedState& state() { return *state_; }
  HandleTable& handles() { return *handles_; }

 private:
  Task& task_;
  const DeviceName name_;
  const std::shared_ptr<SharedState> state_;
  std::optional<HandleTable> handles_;
};

}  // namespace muster::cluster::internal
