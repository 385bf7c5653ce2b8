// The work that waits for a device: recorded ops, and clients' loops.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "muster/base/support/turns.h"
#include "muster/engine/support/accelerator.h"
#include "muster/engine/support/offload.h"
#include "muster/engine/support/static_step.h"

namespace muster::internal {

// One node of a plan, for operands of certain dtypes and shapes.
struct OpStep {
  uint64_t id = 0;                         // No other in the process has it.
  std::shared_ptr<const StaticStep> step;  // Null if the op runs on the host.
  bool may_fail = false;
  absl::Status refusal;  // Why the device cannot run an op on numbers.
};

// The ops that one run has recorded since it last waited.
struct OpTrace {
  struct Op {
    std::shared_ptr<const OpStep> step;
    std::vector<int> operands;  // An index of `values`, or the complement of one of `inputs`.
  };

  DeviceWork* work = nullptr;  // Null once it has run.
  Engine* engine = nullptr;
  std::vector<Op> ops;
  std::vector<Tensor> inputs;
  absl::flat_hash_map<const void*, int> input_at;  // By the address of its object or elements.
  // What the ops compute, in order. One that is dropped before they run is never stored.
  std::vector<std::weak_ptr<DeviceTensor>> values;
  int depth = 0;  // Above that of each waiting trace whose values it reads.
  absl::Status status;
};

// That of a Lockstep's clients, or of one run on its own. For one thread at a time.
class DeviceWork {
 public:
  DeviceWork(Accelerator& device, bool parallel_reads)
      : device_(device), parallel_reads_(parallel_reads) {}
  DeviceWork(const DeviceWork&) = delete;
  DeviceWork& operator=(const DeviceWork&) = delete;
  ~DeviceWork();

  Accelerator& device() const { return device_; }
  int64_t device_steps() const { return device_steps_; }
  int64_t cpu_steps() const { return cpu_steps_; }

  // Appends the op to `open`, or to a new trace if that has run, and gives its step's results.
  std::vector<Tensor> Record(std::shared_ptr<OpTrace>& open, Engine& engine,
                             const std::shared_ptr<const OpStep>& op,
                             std::span<const Tensor> operands);

  // Runs the traces. Those with the same ops run as one step for a group.
  void Flush();

  // Flush, but a client first lets the others get as far as it has.
  void Wait();

  // As their namesakes in offload.h.
  absl::Status RunOnDevice(ClientLoop& loop);
  absl::StatusOr<int64_t> RunClients(int64_t waiting, absl::FunctionRef<void(int64_t)> client);

 private:
  absl::Status RunAlike(const Digest& key, std::span<OpTrace* const> traces);
  void RunLoops();

  Accelerator& device_;
  const bool parallel_reads_;
  Turns turns_;
  std::vector<std::shared_ptr<OpTrace>> traces_;
  std::vector<ClientLoop*> loops_;
  size_t wanted_bytes_ = 0;  // About the most memory that the work so far can take at once.
  int64_t device_steps_ = 0;
  int64_t cpu_steps_ = 0;
};

// What a run with an OffloadScope keeps among its resources.
struct Offload final : Object {
  // Null if the run has none, or if it is in a kernel that runs on the host.
  static Offload* Of(RunContext& run);

  std::unique_ptr<DeviceWork> own_work;  // Null in a Lockstep.
  DeviceWork* work = nullptr;
  std::shared_ptr<OpTrace> trace;
  bool on_host = false;
  bool requests_rows = false;
};

// Whether the tensor has been computed: OK, or the error of its trace.
absl::Status CheckComputed(const Tensor& tensor);

// Adds a dtype and shape to the key of a cache.
void AppendSpec(const TensorSpec& spec, std::string& key);

// The error for work that the device has refused, where the CPU is not allowed.
absl::Status CannotRunOn(const Accelerator& device, const absl::Status& refusal);

}  // namespace muster::internal
