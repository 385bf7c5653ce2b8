// What kernels see of a cluster session, which muster/cluster/ implements.
#pragma once

#include <vector>

#include "muster/base/pending.h"
#include "muster/engine/support/run_context.h"
#include "muster/types/device_name.h"
#include "muster/values/graph.h"

namespace muster::internal {

// A call of a function on another device.
struct DeviceCall {
  // From `_Arg` nodes to `_Retval` nodes, with only the functions that it needs. A node gives the
  // same graph each time, so its digest can stand for it.
  Graph function;
  std::vector<Tensor> arguments;
  RandomKey key;
  int depth = 0;  // The caller's RunContext::depth, which bounds calls that go round in a circle.
};

// One session's view of one device.
class Device {
 public:
  virtual ~Device() = default;

  // A full name.
  virtual const DeviceName& name() const = 0;

  // Has RunDeviceCall run on a coroutine at `target`, a full name that is not this device's. Never
  // blocks, and is called without the lock of the shared state. Fails with INVALID_ARGUMENT,
  // listing the session's devices, if there is no such device. Nothing waits for the result once
  // `cancel` is cancelled, and the call should then stop.
  virtual Pending<std::vector<Tensor>> Call(const DeviceName& target, DeviceCall call,
                                            const CancelToken& cancel) = 0;

  // The queues, tables and iterators that have no shared name, and so end with the session. The
  // lock of the device's SharedState guards them, and must be held to destroy them.
  Resources session_resources;
};

// Runs the call on this thread, which may sleep in it.
absl::StatusOr<std::vector<Tensor>> RunDeviceCall(Engine& engine, DeviceCall call,
                                                  const CancelToken& cancel, RunSite site);

}  // namespace muster::internal
