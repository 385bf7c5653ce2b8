// The seam between the engine and a GPU, which muster/gpu/ implements: a static step, run for a
// group of clients at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "muster/base/digest.h"
#include "muster/base/scheduler.h"
#include "muster/base/support/lru_cache.h"
#include "muster/engine/support/tensor_spec.h"

namespace muster {
namespace internal {

class Engine;
struct RunContext;
struct StaticStep;
struct OpTrace;

// Some of a device's memory. Safe on any thread.
class DeviceArray {
 public:
  virtual ~DeviceArray() = default;

  // Waits for the work that writes it.
  virtual absl::Status Read(size_t offset, std::span<std::byte> to) = 0;
};

// A Tensor's elements are always in host memory. One whose elements are elsewhere, or are yet to be
// computed, is a variant that refers to this. No kernel and no user sees one: they get a copy in
// host memory. Exactly one of `array`, `rows` and `trace` is set.
struct DeviceTensor final : Object {
  TensorSpec spec;

  std::shared_ptr<DeviceArray> array;
  size_t offset = 0;

  // Where each row of a shuffled batch lies in host memory, until its iterator is read again.
  std::vector<const std::byte*> rows;

  // The recorded ops that will compute it, or that failed to, and which of their values it is.
  std::shared_ptr<OpTrace> trace;
  int value = 0;
};

inline DeviceTensor* AsDeviceTensor(const Tensor& tensor) {
  return tensor.dtype() == DType::kVariant ? tensor.object<DeviceTensor>() : nullptr;
}

// The dtype and shape of a tensor's elements, wherever they are.
inline TensorSpec SpecOf(const Tensor& tensor) {
  const DeviceTensor* const elsewhere = AsDeviceTensor(tensor);
  return elsewhere != nullptr ? elsewhere->spec : TensorSpec::Of(tensor);
}

inline size_t BytesOf(const TensorSpec& spec) {
  return *spec.shape.ElementCount() * ElementSize(spec.dtype);
}

// A static step that a device has accepted. Safe on any thread.
class DeviceStep {
 public:
  // One client's part in a run. Its tensors may be anywhere, but must have been computed.
  struct Call {
    RunContext* run = nullptr;  // Gives its random numbers.
    std::vector<Tensor*> arguments;
    std::vector<Tensor> results;  // Set by the run.

    // If the step may fail: an int32 scalar, which starts as zero and which the run replaces. It
    // keeps the number of the first check that failed, so it need not be read after each run.
    Tensor* failed_check = nullptr;
  };

  virtual ~DeviceStep() = default;

  // Whether data can make it fail, as an index that is out of range does.
  virtual bool may_fail() const = 0;
  virtual absl::Status Failure(int32_t failed_check) const = 0;

  // Queues one step of each client. An argument that is the same tensor for all is stored once.
  // The first run of each compilation is compared with the CPU's, and fails with INTERNAL if they
  // disagree. Fails with RESOURCE_EXHAUSTED, naming the budget, if that is too small.
  virtual absl::Status Run(std::span<Call> calls) = 0;
};

}  // namespace internal

// Safe on any thread.
class Accelerator {
 public:
  struct Settings {
    std::string name;      // As in "cuda:0".
    std::string numerics;  // The same for devices that give the same bits.
    size_t memory_budget = 0;
    bool allow_cpu = false;  // For steps that the device cannot run.
  };

  virtual ~Accelerator() = default;

  const Settings& settings() const { return settings_; }

  // The budget has three equal parts: for the state of a group's clients, for the values inside a
  // step, and for resident tensors.
  size_t part_of_budget() const { return settings_.memory_budget / 3; }

  // `replaced` has, for each result, the argument that the caller will replace with it, or -1. The
  // device may then write over that argument if nothing else refers to it. Nothing is compiled
  // before the first run. Fails with UNIMPLEMENTED, naming the op, if the device cannot run it.
  virtual absl::StatusOr<std::shared_ptr<internal::DeviceStep>> Load(
      std::shared_ptr<const internal::StaticStep> step, std::vector<int> replaced,
      internal::Engine& engine) = 0;

  // Moves one tensor of each client to the device, side by side as a run needs them, and so that
  // they keep no other client's memory in use. They must have one dtype and shape.
  virtual absl::Status Place(std::span<Tensor* const> tensors) = 0;

  // The one thread on which groups run. They take turns, so each has the whole budget.
  Scheduler& thread() { return thread_; }

  // The steps that the engine has made from recorded ops, by a digest of those.
  using TraceSteps = internal::LruCache<Digest, std::shared_ptr<internal::DeviceStep>>;
  TraceSteps& trace_steps() { return trace_steps_; }

 protected:
  explicit Accelerator(Settings settings) : settings_(std::move(settings)) {}

 private:
  static constexpr size_t kMostTraceSteps = 1024;

  const Settings settings_;
  TraceSteps trace_steps_{kMostTraceSteps};
  Scheduler thread_{1};
};

}  // namespace muster
