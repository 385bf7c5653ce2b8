#include "muster/engine/offload/offloading_kernel.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "muster/engine/offload/device_work.h"
#include "muster/engine/support/device.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/structural_ops.h"
#include "muster/engine/support/variable.h"
#include "muster/values/support/resident.h"

namespace muster::internal {
namespace {

// An op on tensors below this size is done sooner than they could cross the bus.
constexpr size_t kLargeBytes = size_t{64} << 10;

// A graph's constants up to this size become part of a step. Larger ones stay on the device.
constexpr size_t kLargestEmbedded = 256;

// A trace keeps its inputs alive and is compiled whole, so one in a long loop must end.
constexpr size_t kMostOpsInTrace = 4096;

constexpr size_t kMostStepsOfOp = 64;

std::atomic<uint64_t> op_steps_made = 0;

// For an op that gives a graph its structure, and so only hands tensors on: the inputs whose values
// it does read. Nothing for any other op.
std::optional<InputSet> InputsReadByStructure(std::string_view op) {
  if (op == "Switch" || op == "_SwitchN") return InputSet{1};
  if (op.starts_with("Stateless")) op.remove_prefix(std::string_view("Stateless").size());
  if (op == "If" || op == "Case") return InputSet{0};
  const bool hands_on =
      op == "Merge" || op == "While" || op == "ReduceDataset" || op == kLoopOp || IsIdentity(op);
  return hands_on ? std::optional(InputSet()) : std::nullopt;
}

Variable* AsVariable(const Tensor& tensor) {
  return tensor.dtype() == DType::kResource ? tensor.object<Variable>() : nullptr;
}

const Tensor& ValueOf(const Tensor& input) {
  const Variable* const variable = AsVariable(input);
  return variable != nullptr ? variable->value : input;
}

// On a session's GPU the user has placed the op, so its size does not matter.
bool IsPlacedOnGpu(const RunContext& run) {
  return run.site.device != nullptr && run.site.device->name().type == "GPU";
}

class OffloadingKernel {
 public:
  OffloadingKernel(Kernel on_cpu, const FlowGraph& graph, int index, Compiler& compiler)
      : on_cpu_(std::move(on_cpu)),
        node_(graph.nodes[index]),
        traits_(compiler.ops().TraitsOf(node_.op)),
        library_(compiler.graph()),
        read_by_structure_(compiler.ops().IsReplaced(node_.op) ? std::nullopt
                                                               : InputsReadByStructure(node_.op)) {
    std::vector<Value> large;
    for (const Port input : node_.inputs) {
      const Tensor* const constant = graph.nodes[input.node].constant();
      const bool is_small = constant != nullptr && constant->byte_size() <= kLargestEmbedded;
      if (constant != nullptr && !is_small) large.emplace_back(*constant);
      embedded_.push_back(is_small ||
                          traits_.shape_inputs.Contains(static_cast<int>(embedded_.size()),
                                                        static_cast<int>(node_.inputs.size())));
    }
    if (!large.empty()) resident_ = MakeResident(std::move(large));
  }

  absl::Status Run(KernelContext& context) {
    Offload* const offload = Offload::Of(RunOf(context));
    if (offload == nullptr) return RunOnHost(context);
    if (read_by_structure_) return RunWithOnHost(*read_by_structure_, context);
    if (traits_.initializes && AssignsDeviceTensor(context)) return Assign(*offload, context);
    if (MayBelongOnDevice(context)) {
      MUSTER_ASSIGN_OR_RETURN(const bool recorded, TryToRecord(*offload, context));
      if (recorded) return absl::OkStatus();
    }
    // A kernel that calls functions expects their results on the host too.
    offload->on_host = true;
    const auto leave = absl::MakeCleanup([&] { offload->on_host = false; });
    return RunOnHost(context);
  }

 private:
  absl::Status RunOnHost(KernelContext& context) const {
    for (int i = 0; i < context.num_inputs(); ++i) {
      Variable* const variable = AsVariable(context.input(i));
      if (variable != nullptr) MUSTER_RETURN_IF_ERROR(BringToHost(variable->value));
    }
    return RunWithOnHost(InputSet::All(), context);
  }

  // Runs the CPU's kernel, with these of its inputs in host memory.
  absl::Status RunWithOnHost(InputSet chosen, KernelContext& context) const {
    const int count = context.num_inputs();
    bool ready = true;
    for (int i = 0; i < count && ready; ++i) {
      ready = !chosen.Contains(i, count) || AsDeviceTensor(context.input(i)) == nullptr;
    }
    if (ready) return on_cpu_(context);
    std::vector<Tensor> inputs;
    for (int i = 0; i < count; ++i) {
      inputs.push_back(context.TakeInput(i));
      if (chosen.Contains(i, count)) MUSTER_RETURN_IF_ERROR(BringToHost(inputs.back()));
    }
    MUSTER_ASSIGN_OR_RETURN(
        std::vector<Tensor> outputs,
        RunKernel(on_cpu_, inputs, context.num_outputs(), RunOf(context), traits_.pure()));
    for (int i = 0; i < context.num_outputs(); ++i) context.SetOutput(i, std::move(outputs[i]));
    return absl::OkStatus();
  }

  // An assignment that changes the dtype or shape is left to its kernel, which may refuse it.
  static bool AssignsDeviceTensor(const KernelContext& context) {
    if (context.num_inputs() != 2 || AsVariable(context.input(0)) == nullptr) return false;
    const Tensor& old = ValueOf(context.input(0));
    const Tensor& value = context.input(1);
    return (AsDeviceTensor(old) != nullptr || AsDeviceTensor(value) != nullptr) &&
           (!old.valid() || SpecOf(old) == SpecOf(value));
  }

  static absl::Status Assign(Offload& offload, KernelContext& context) {
    MUSTER_RETURN_IF_ERROR(
        Store(context.input(1), *AsVariable(context.input(0)), offload, RunOf(context)));
    if (context.num_outputs() > 0) context.SetOutput(0, context.input(0));
    return absl::OkStatus();
  }

  // Other runs may read a shared variable, and cannot wait for this one's trace.
  static absl::Status Store(const Tensor& value, Variable& variable, Offload& offload,
                            const RunContext& run) {
    const DeviceTensor* const elsewhere = AsDeviceTensor(value);
    if (run.site.shared != nullptr && elsewhere != nullptr && elsewhere->trace) {
      offload.work->Wait();
      MUSTER_RETURN_IF_ERROR(CheckComputed(value));
    }
    variable.value = value;
    return absl::OkStatus();
  }

  bool MayBelongOnDevice(const KernelContext& context) const {
    bool has_variable = false;
    bool wants = traits_.expands;
    for (int i = 0; i < context.num_inputs(); ++i) {
      const Tensor& value = ValueOf(context.input(i));
      if (AsDeviceTensor(value) == nullptr && (!IsPlain(value.dtype()) || value.size() == 0)) {
        return false;
      }
      has_variable |= AsVariable(context.input(i)) != nullptr;
      wants |= Attracts(value, RunOf(context));
    }
    if (traits_.pure()) return wants;
    return wants && has_variable && !traits_.initializes && !traits_.external &&
           traits_.output == OpOutput::kTensor;
  }

  // Whether an op that reads the tensor belongs on the device. As in TensorFlow, int32 tensors are
  // taken for shapes, which the host will need.
  static bool Attracts(const Tensor& value, const RunContext& run) {
    if (AsDeviceTensor(value) != nullptr || value.byte_size() >= kLargeBytes) return true;
    return IsPlacedOnGpu(run) && value.dtype() != DType::kInt32 && value.dtype() != DType::kBool;
  }

  absl::StatusOr<bool> TryToRecord(Offload& offload, KernelContext& context) {
    RunContext& run = RunOf(context);
    DeviceWork& work = *offload.work;
    std::vector<Tensor> inputs;
    std::string key;
    bool attracted = false;
    for (int i = 0; i < context.num_inputs(); ++i) {
      Tensor& value = inputs.emplace_back(ValueOf(context.input(i)));
      attracted |= Attracts(value, run);
      key += AsVariable(context.input(i)) != nullptr ? 'v' : 't';
      AppendSpec(SpecOf(value), key);
      if (!embedded_[i]) continue;
      MUSTER_RETURN_IF_ERROR(BringToHost(value));
      key.append(reinterpret_cast<const char*>(value.bytes()), value.byte_size());
    }
    std::shared_ptr<const OpStep> op = steps_.Find(key).value_or(nullptr);
    if (!op) {
      absl::StatusOr<OpStep> made = MakeStep(context, inputs, work.device());
      // The CPU's kernel will say what is wrong with the inputs, if anything is.
      if (!made.ok()) return false;
      op = steps_.Insert(key, std::make_shared<const OpStep>(*std::move(made)));
    }
    const bool must = attracted && IsPlacedOnGpu(run) && !work.device().settings().allow_cpu;
    if (must && !op->refusal.ok()) return CannotRunOn(work.device(), op->refusal);
    if (!op->step || !(attracted || GivesLargeTensor(*op->step))) return false;
    MUSTER_RETURN_IF_ERROR(Record(op, inputs, offload, context));
    return true;
  }

  static bool GivesLargeTensor(const StaticStep& step) {
    return std::ranges::any_of(step.results, [&](Port port) {
      return BytesOf(step.nodes[port.node].outputs[port.output]) >= kLargeBytes;
    });
  }

  absl::Status Record(const std::shared_ptr<const OpStep>& op, std::span<const Tensor> inputs,
                      Offload& offload, KernelContext& context) const {
    RunContext& run = RunOf(context);
    std::vector<Tensor> operands;
    std::vector<Variable*> variables;
    for (int i = 0; i < context.num_inputs(); ++i) {
      if (embedded_[i]) continue;
      Variable* const variable = AsVariable(context.input(i));
      if (variable != nullptr) variables.push_back(variable);
      // A variable that lasts beyond this call crosses the bus once.
      if (variable != nullptr && run.site.shared != nullptr && !AsDeviceTensor(variable->value)) {
        Tensor* const value = &variable->value;
        MUSTER_RETURN_IF_ERROR(offload.work->device().Place({&value, 1}));
      }
      operands.push_back(variable != nullptr ? variable->value : inputs[i]);
    }
    std::vector<Tensor> results = offload.work->Record(offload.trace, run.engine, op, operands);
    // A failure must be this op's, even if nothing ever reads its outputs.
    if (offload.trace && (op->may_fail || offload.trace->ops.size() >= kMostOpsInTrace)) {
      offload.work->Wait();
      MUSTER_RETURN_IF_ERROR(offload.trace->status);
    }
    for (size_t i = 0; i < variables.size(); ++i) {
      MUSTER_RETURN_IF_ERROR(Store(results[node_.num_outputs + i], *variables[i], offload, run));
    }
    for (int i = 0; i < node_.num_outputs; ++i) context.SetOutput(i, std::move(results[i]));
    return absl::OkStatus();
  }

  // Watches one run of the op, with zeros in place of the tensors that are on the device.
  absl::StatusOr<StaticStep> RecordAlone(const KernelContext& context,
                                         std::span<const Tensor> inputs) const {
    FlowGraph graph;
    FlowNode node{node_.name, node_.op, node_.attrs, {}, {}, node_.num_outputs};
    std::vector<Tensor> arguments;
    std::vector<int> variables;
    for (int i = 0; i < context.num_inputs(); ++i) {
      FlowNode source{.name = Concat("input_", i), .op = "Const", .attrs = {{"value", inputs[i]}}};
      if (!embedded_[i]) {
        if (AsVariable(context.input(i)) != nullptr) variables.push_back(graph.num_arguments);
        source.op = kArgumentOp;
        source.attrs = {{"index", graph.num_arguments++}};
        const DeviceTensor* const elsewhere = AsDeviceTensor(inputs[i]);
        MUSTER_ASSIGN_OR_RETURN(arguments.emplace_back(),
                                elsewhere != nullptr
                                    ? Tensor::Zeros(elsewhere->spec.dtype, elsewhere->spec.shape)
                                    : inputs[i]);
      }
      node.inputs.push_back({graph.Add(std::move(source))});
    }
    const int index = graph.Add(std::move(node));
    graph.effects = {index};
    for (int output = 0; output < node_.num_outputs; ++output) {
      graph.results.push_back({index, output});
    }
    const RunContext& run = RunOf(context);
    GraphLoader loader(run.engine, library_);
    RunContext watched(run.engine, run.cancel, RandomKey());
    return RecordStaticStep(loader, std::move(graph), arguments, std::move(variables), watched);
  }

  absl::StatusOr<OpStep> MakeStep(const KernelContext& context, std::span<const Tensor> inputs,
                                  Accelerator& device) const {
    absl::StatusOr<StaticStep> recorded = RecordAlone(context, inputs);
    if (absl::IsUnimplemented(recorded.status())) {
      // An op that makes an object, such as a list, is no op on numbers.
      return OpStep{.refusal = traits_.shape_from_data ? recorded.status() : absl::OkStatus()};
    }
    MUSTER_RETURN_IF_ERROR(recorded.status());
    const auto step = std::make_shared<const StaticStep>(*std::move(recorded));
    for (const Port port : step->results) {
      const TensorSpec& spec = step->nodes[port.node].outputs[port.output];
      if (!IsPlain(spec.dtype) || BytesOf(spec) == 0) return OpStep();
    }
    const absl::StatusOr<std::shared_ptr<DeviceStep>> loaded =
        device.Load(step, std::vector(step->results.size(), -1), RunOf(context).engine);
    if (loaded.ok()) return OpStep{++op_steps_made, step, (*loaded)->may_fail()};
    // One that only asks about a variable, as VarIsInitializedOp does, is no op on numbers either.
    return OpStep{.refusal = traits_.pure() ? loaded.status() : absl::OkStatus()};
  }

  const Kernel on_cpu_;
  const FlowNode node_;
  const OpTraits traits_;
  const Graph library_;
  const std::optional<InputSet> read_by_structure_;
  std::vector<bool> embedded_;  // For each input: whether its value is a constant of the step.
  std::shared_ptr<const void> resident_;
  LruCache<std::string, std::shared_ptr<const OpStep>> steps_{kMostStepsOfOp};
};

}  // namespace

Kernel MakeOffloadingKernel(Kernel on_cpu, const FlowGraph& graph, int node, Compiler& compiler) {
  return [kernel = std::make_shared<OffloadingKernel>(std::move(on_cpu), graph, node, compiler)](
             KernelContext& context) { return kernel->Run(context); };
}

}  // namespace muster::internal
