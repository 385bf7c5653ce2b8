// How a run uses its engine's GPU.
//
// A loop over a dataset is handed over whole. Its results stay on the device, and so do those of
// any op that reads them or another large tensor. Such ops are only recorded at first. They run, as
// one static step, when the host needs one of their values.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "muster/engine/support/dataset.h"
#include "muster/engine/support/engine.h"
#include "muster/values/value.h"

namespace muster::internal {

class DeviceWork;
struct LoopSteps;
struct Offload;

// While it lives, the run uses its engine's device, if that has one. A run without one of these
// stays on the CPU.
class OffloadScope {
 public:
  explicit OffloadScope(RunContext& run) {
    if (run.engine.options().device) Open(run);
  }

  // Brings the run's results to the host, unless it is a part of a Lockstep.
  absl::Status Finish(std::span<Tensor> results) const {
    return offload_ ? Close(results) : absl::OkStatus();
  }

 private:
  void Open(RunContext& run);
  absl::Status Close(std::span<Tensor> results) const;

  std::shared_ptr<Offload> offload_;
};

// Replaces each DeviceTensor with a copy in host memory, computing it first if need be.
absl::Status BringToHost(Tensor& tensor);
absl::Status BringToHost(Value& value);

bool HasDeviceTensor(const Value& value);

// One client's reduction of a dataset.
struct ClientLoop {
  RunContext& run;
  LoopSteps& body;
  const Plan& plan;   // The body's, for the steps that are left to the CPU.
  uint64_t node = 0;  // RunContext::node, inside the body.
  Iterator& input;
  bool input_shuffles = false;  // Whether its elements come straight from a shuffle of rows.
  std::vector<Tensor> state;
  std::vector<Tensor> captured;

  bool done = false;
  absl::Status status;
};

// What all clients' loops over one function of the node's graph share. Null if the engine has no
// device.
std::shared_ptr<LoopSteps> MakeLoopSteps(const NodeInfo& node, std::string function);

// Whether the run's loops belong on the device. Those inside a dataset's functions do not.
bool OffloadsLoops(RunContext& run);

// Replaces the loop's state with its last one. In a Lockstep it waits for the other clients' loops.
absl::Status RunOnDevice(ClientLoop& loop);

// For a shuffle, at the start of each batch: whether it may give DeviceTensor::rows, and so leave
// the copying to the device, which may have the rows already.
bool TakeRequestForRows(RunContext& run);

// Runs a group of clients so that the device does the same work for all of them at once. They take
// turns on this thread. Each runs until it needs the device, and when all do, the device runs.
//
// While it lives, the leaves that this thread calls may give DeviceTensors, and may be given them.
// That includes the calls after RunClients, which is how sums are folded on the device.
class Lockstep {
 public:
  static constexpr int64_t kLargestGroup = 128;

  // With `parallel_reads`, idle threads help to read the clients' datasets.
  Lockstep(Accelerator& device, bool parallel_reads);
  Lockstep(const Lockstep&) = delete;
  Lockstep& operator=(const Lockstep&) = delete;
  ~Lockstep();

  // Runs the first of `waiting` clients, from 0, and gives their number. That is `waiting`, or the
  // largest power of two whose state fits the device's budget, judging by the first client's.
  // `client` must not throw.
  absl::StatusOr<int64_t> RunClients(int64_t waiting, absl::FunctionRef<void(int64_t)> client);

  // Runs the ops that have been recorded. If that fails, so does any use of their results.
  void Flush();

  // The steps of all the clients' loops so far.
  int64_t device_steps() const;
  int64_t cpu_steps() const;

 private:
  std::unique_ptr<DeviceWork> work_;
};

// While it lives, this thread's leaves take and give tensors in host memory, as outside a Lockstep.
class OutsideLockstep {
 public:
  OutsideLockstep();
  OutsideLockstep(const OutsideLockstep&) = delete;
  OutsideLockstep& operator=(const OutsideLockstep&) = delete;
  ~OutsideLockstep();

 private:
  DeviceWork* outer_;
};

}  // namespace muster::internal
