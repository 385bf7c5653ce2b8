#include "muster/gpu/running/group_step.h"

#include <algorithm>
#include <utility>

#include "muster/engine/support/offload.h"
#include "muster/gpu/compiler/executable.h"
#include "muster/gpu/lowering/lowering.h"
#include "muster/gpu/running/agreement.h"

namespace muster::gpu {
namespace {

using internal::BytesOf;
using internal::DeviceStep;
using internal::StaticStep;
using internal::TensorSpec;
using Calls = std::span<DeviceStep::Call>;

// A step is compiled for each choice of the arguments that all clients share. A small argument is
// never counted as shared, since clients' numbers may be equal by chance.
constexpr size_t kLargestNeverShared = 256;
constexpr size_t kMostCompilations = 16;

const TensorSpec& SpecOfCheck() {
  static const auto* const spec = new TensorSpec{DType::kInt32, {}};
  return *spec;
}

std::vector<Tensor*> ArgumentOfEach(Calls calls, size_t argument) {
  std::vector<Tensor*> tensors;
  for (const DeviceStep::Call& call : calls) tensors.push_back(call.arguments[argument]);
  return tensors;
}

absl::StatusOr<std::vector<Tensor>> OnHost(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) MUSTER_RETURN_IF_ERROR(internal::BringToHost(tensor));
  return tensors;
}

// One of a run's buffers.
struct Column {
  Buffer For(size_t first_client, size_t clients) const {
    if (shared) return location.First(bytes);
    return location.array->Part(location.offset + first_client * bytes, clients * bytes);
  }

  Location location;
  size_t bytes = 0;  // Of one client.
  bool shared = false;
};

class GroupStep final : public DeviceStep {
 public:
  GroupStep(std::shared_ptr<const StaticStep> step, std::vector<int> replaced,
            std::shared_ptr<Memory> memory, size_t most_workspace_bytes)
      : step_(std::move(step)),
        replaced_(std::move(replaced)),
        memory_(std::move(memory)),
        most_workspace_bytes_(most_workspace_bytes),
        overwritten_(step_->arguments.size()) {
    for (size_t i = 0; i < replaced_.size(); ++i) {
      if (replaced_[i] < 0) continue;
      const bool changes = step_->results[i].node != replaced_[i];
      const bool fits = SpecOfResult(i) == step_->arguments[replaced_[i]];
      overwritten_[replaced_[i]] = changes && fits;
    }
  }

  // Whether the device can run it, its draws and its checks are the same whatever clients share.
  absl::Status Lower(internal::Engine& engine) {
    Program program;
    MUSTER_ASSIGN_OR_RETURN(lowered_,
                            Write(std::vector<bool>(overwritten_.size()), engine, program));
    return program.status();
  }

  bool may_fail() const override { return lowered_.failure.has_value(); }
  absl::Status Failure(int32_t number) const override { return lowered_.Failure(number); }

  absl::Status Run(Calls calls) override {
    const std::lock_guard lock(memory_->mutex());
    std::vector<bool> shared;
    bool all_alike = lowered_.draws.empty() && !may_fail();
    for (size_t i = 0; i < overwritten_.size(); ++i) {
      const bool identical = !overwritten_[i] && AreIdentical(ArgumentOfEach(calls, i));
      shared.push_back(identical && BytesOf(step_->arguments[i]) > kLargestNeverShared);
      all_alike &= identical;
    }
    if (!all_alike) return RunChecked(shared, calls);
    // Such as the zeros with which every client's optimiser starts.
    MUSTER_RETURN_IF_ERROR(RunChecked(std::vector<bool>(shared.size()), calls.first(1)));
    for (Call& call : calls.subspan(1)) call.results = calls[0].results;
    return absl::OkStatus();
  }

 private:
  struct Compiled {
    std::unique_ptr<Executable> executable;
    bool agrees = false;  // Whether it has been found to agree with the CPU.
  };

  const TensorSpec& SpecOfResult(size_t result) const {
    const internal::Port port = step_->results[result];
    return step_->nodes[port.node].outputs[port.output];
  }

  bool IsInPlace(size_t result) const {
    return replaced_[result] >= 0 && overwritten_[replaced_[result]];
  }

  // Whether it is an argument that the step leaves as it is, as it does a frozen variable.
  bool IsUntouched(size_t result) const {
    const int node = step_->results[result].node;
    return node < std::ssize(overwritten_) && !overwritten_[node] && !IsInPlace(result);
  }

  // The inputs are the arguments, then any streams of random numbers, then any failed check.
  absl::StatusOr<LoweredStep> Write(const std::vector<bool>& shared, internal::Engine& engine,
                                    Program& program) const {
    std::vector<NodeId> arguments;
    for (const TensorSpec& spec : step_->arguments) {
      // The lowering refuses a dtype that devices lack only if the step reads it.
      const bool fits = IsDeviceDType(spec.dtype);
      arguments.push_back(
          program.Input(fits ? spec.dtype : DType::kUInt8, fits ? spec.shape : Shape{0},
                        shared[arguments.size()] ? Sharing::kShared : Sharing::kPerClient));
    }
    MUSTER_ASSIGN_OR_RETURN(LoweredStep lowered, LowerStep(*step_, engine, program, arguments));
    for (size_t i = 0; i < lowered.results.size(); ++i) {
      if (IsInPlace(i)) {
        program.Update(arguments[replaced_[i]], lowered.results[i]);
      } else if (!IsUntouched(i)) {
        program.Output(lowered.results[i], Sharing::kPerClient);
      }
    }
    if (lowered.failure) {
      const NodeId earlier = program.Input(DType::kInt32, {}, Sharing::kPerClient);
      const NodeId none =
          program.Apply(Function::kEqual, {earlier, program.Scalar(DType::kInt32, 0)});
      program.Update(earlier, program.Apply(Function::kSelect, {none, *lowered.failure, earlier}));
    }
    return lowered;
  }

  absl::StatusOr<std::shared_ptr<Compiled>> Compile(const std::vector<bool>& shared,
                                                    internal::Engine& engine) {
    if (auto found = compiled_.Find(shared)) return *std::move(found);
    Program program;
    MUSTER_RETURN_IF_ERROR(Write(shared, engine, program).status());
    memory_->Trim();  // The program's constants need room.
    auto compiled = std::make_shared<Compiled>();
    MUSTER_ASSIGN_OR_RETURN(compiled->executable, Executable::Compile(memory_->driver(), program));
    return compiled_.Insert(shared, std::move(compiled));
  }

  absl::Status RunChecked(const std::vector<bool>& shared, Calls calls) {
    // The last client, whose part lies furthest into the buffers, is the one to compare.
    const Call& last = calls.back();
    MUSTER_ASSIGN_OR_RETURN(const auto compiled, Compile(shared, last.run->engine));
    // A session's seeded ops draw from streams of its own, which a second run cannot repeat.
    const bool repeats = lowered_.draws.empty() || last.run->site.device == nullptr;
    if (compiled->agrees || !repeats) return Launch(*compiled->executable, shared, calls);

    std::vector<Tensor> arguments;
    for (const Tensor* const argument : last.arguments) arguments.push_back(*argument);
    MUSTER_ASSIGN_OR_RETURN(arguments, OnHost(std::move(arguments)));
    internal::RunContext before(last.run->engine, last.run->cancel, last.run->key);
    before.node = last.run->node;
    before.steps = last.run->steps;
    MUSTER_RETURN_IF_ERROR(Launch(*compiled->executable, shared, calls));
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Tensor> results, OnHost(last.results));
    const Driver& driver = *memory_->driver();
    const absl::StatusOr<bool> agrees =
        CheckAgainstCpu(*step_, replaced_, before, arguments, results, driver.options().precision);
    compiled->agrees = agrees.value_or(false);
    return Annotate(agrees.status(), "on ", driver.info().Name());
  }

  absl::StatusOr<std::vector<Column>> StackInputs(const std::vector<bool>& shared, Calls calls) {
    std::vector<Column> inputs;
    const auto add = [&](std::span<Tensor* const> tensors, bool written, bool is_shared) {
      const size_t bytes = BytesOf(internal::SpecOf(*tensors[0]));
      MUSTER_ASSIGN_OR_RETURN(
          Location location, written ? memory_->StackForWriting(tensors) : memory_->Stack(tensors));
      inputs.push_back({std::move(location), bytes, is_shared});
      return absl::OkStatus();
    };
    for (size_t i = 0; i < shared.size(); ++i) {
      if (!IsDeviceDType(step_->arguments[i].dtype)) {
        MUSTER_ASSIGN_OR_RETURN(inputs.emplace_back().location, memory_->Allocate(0));
        continue;
      }
      const Calls givers = shared[i] ? calls.first(1) : calls;
      MUSTER_RETURN_IF_ERROR(add(ArgumentOfEach(givers, i), overwritten_[i], shared[i]));
    }
    if (lowered_.streams) {
      std::vector<Tensor> streams;
      std::vector<Tensor*> pointers;
      for (const Call& call : calls) streams.push_back(lowered_.NextStreams(*call.run));
      for (Tensor& tensor : streams) pointers.push_back(&tensor);
      MUSTER_RETURN_IF_ERROR(add(pointers, /*written=*/false, /*is_shared=*/false));
    }
    if (may_fail()) {
      std::vector<Tensor*> checks;
      for (const Call& call : calls) checks.push_back(call.failed_check);
      MUSTER_RETURN_IF_ERROR(add(checks, /*written=*/true, /*is_shared=*/false));
    }
    return inputs;
  }

  absl::Status Launch(Executable& executable, const std::vector<bool>& shared, Calls calls) {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Column> inputs, StackInputs(shared, calls));
    std::vector<Column> outputs;
    for (size_t i = 0; i < replaced_.size(); ++i) {
      if (IsInPlace(i) || IsUntouched(i)) continue;
      const size_t bytes = BytesOf(SpecOfResult(i));
      MUSTER_ASSIGN_OR_RETURN(const Location location, memory_->Allocate(bytes * calls.size()));
      outputs.push_back({location, bytes});
    }
    MUSTER_RETURN_IF_ERROR(RunInParts(executable, inputs, outputs, calls.size()));

    for (size_t client = 0; client < calls.size(); ++client) {
      Call& call = calls[client];
      const auto part_of = [&](const Column& column, const TensorSpec& spec) {
        return column.location.AsTensor(spec, client * column.bytes);
      };
      call.results.clear();
      auto output = outputs.begin();
      for (size_t i = 0; i < replaced_.size(); ++i) {
        call.results.push_back(
            IsUntouched(i)
                ? *call.arguments[step_->results[i].node]
                : part_of(IsInPlace(i) ? inputs[replaced_[i]] : *output++, SpecOfResult(i)));
      }
      if (may_fail()) *call.failed_check = part_of(inputs.back(), SpecOfCheck());
    }
    return absl::OkStatus();
  }

  absl::Status RunInParts(Executable& executable, std::span<const Column> inputs,
                          std::span<const Column> outputs, size_t clients) {
    const size_t most =
        std::min(most_workspace_bytes_, memory_->driver()->info().largest_buffer_bytes / 2);
    auto part = static_cast<int>(clients);
    while (part > 1 && executable.WorkspaceBytes(part) > most) part = (part + 1) / 2;
    const size_t workspace_bytes = executable.WorkspaceBytes(part);
    MUSTER_ASSIGN_OR_RETURN(const Location workspace, memory_->Allocate(workspace_bytes));
    for (size_t first = 0; first < clients; first += part) {
      const size_t count = std::min<size_t>(part, clients - first);
      const auto buffers = [&](std::span<const Column> columns) {
        std::vector<Buffer> parts;
        for (const Column& column : columns) parts.push_back(column.For(first, count));
        return parts;
      };
      MUSTER_RETURN_IF_ERROR(executable.Run(static_cast<int>(count), buffers(inputs),
                                            buffers(outputs), workspace.First(workspace_bytes)));
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<const StaticStep> step_;
  const std::vector<int> replaced_;
  const std::shared_ptr<Memory> memory_;
  const size_t most_workspace_bytes_;
  std::vector<bool> overwritten_;  // For each argument.
  LoweredStep lowered_;
  internal::LruCache<std::vector<bool>, std::shared_ptr<Compiled>> compiled_{kMostCompilations};
};

}  // namespace

absl::StatusOr<std::shared_ptr<DeviceStep>> LoadGroupStep(std::shared_ptr<const StaticStep> step,
                                                          std::vector<int> replaced,
                                                          internal::Engine& engine,
                                                          std::shared_ptr<Memory> memory,
                                                          size_t most_workspace_bytes) {
  auto loaded = std::make_shared<GroupStep>(std::move(step), std::move(replaced), std::move(memory),
                                            most_workspace_bytes);
  MUSTER_RETURN_IF_ERROR(loaded->Lower(engine));
  return loaded;
}

}  // namespace muster::gpu
