#include "muster/gpu/lowering/lowering.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_split.h"
#include "muster/base/support/mix.h"
#include "muster/engine/support/graph_loader.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/gpu/lowering/rules.h"
#include "muster/kernels/support/random_streams.h"
#include "muster/values/support/dispatch.h"

namespace muster::gpu {
namespace lowering {
namespace {

using internal::Port;
using internal::StaticNode;
using internal::TensorSpec;

constexpr int64_t kWordsOfStream = 3;

const std::map<std::string_view, Rule>& RuleTable() {
  static const auto& table = *[] {
    auto* const rules = new std::map<std::string_view, Rule>;
    for (const Rules& family :
         {ArrayRules(), ConvolutionRules(), ElementwiseRules(), IndexingRules(), LayerRules(),
          OptimizerRules(), PoolingRules(), ProductRules(), RandomRules(), RecurrenceRules(),
          ReductionRules(), ResamplingRules()}) {
      for (const Rule& rule : family) {
        for (const absl::string_view op : absl::StrSplit(ToAbsl(rule.ops), ' ')) {
          rules->emplace(FromAbsl(op), rule);
        }
      }
    }
    return rules;
  }();
  return table;
}

Values Write(Value (*write)(Value), const Call& call) { return {write(call[0])}; }
Values Write(Value (*write)(Value, Value), const Call& call) { return {write(call[0], call[1])}; }
Values Write(Value (*write)(const Call&), const Call& call) { return {write(call)}; }
Values Write(Values (*write)(const Call&), const Call& call) { return write(call); }

bool IsEmpty(const TensorSpec& spec) { return spec.shape.ElementCount() == 0; }
bool IsText(const TensorSpec& spec) { return spec.dtype == DType::kString; }

absl::Status CannotRun(const absl::Status& cause, const StaticNode& node) {
  return internal::AtNode(Unimplemented("it cannot run on a device: ", cause.message()), node.op,
                          node.name);
}

}  // namespace

class StepLowering {
 public:
  StepLowering(const internal::StaticStep& step, internal::Engine& engine, Program& program)
      : step_(step), engine_(engine), program_(program), outputs_(step.nodes.size()) {}

  absl::StatusOr<LoweredStep> Run(std::span<const NodeId> arguments) && {
    MUSTER_RETURN_IF_ERROR(program_.status());
    if (arguments.size() != step_.arguments.size()) {
      return InvalidArgument("the step takes ", step_.arguments.size(), " arguments, but got ",
                             arguments.size());
    }
    const StaticNode* current = nullptr;
    try {
      for (size_t index = 0; index < step_.nodes.size(); ++index) {
        current = &step_.nodes[index];
        if (index < arguments.size()) outputs_[index] = {Value(program_, arguments[index])};
        if (current->kernel) outputs_[index] = LowerNode(*current);
      }
      for (const Port& result : step_.results) {
        current = &step_.nodes[result.node];
        lowered_.results.push_back(Read(result).id());
      }
      if (failure_) lowered_.failure = failure_->id();
    } catch (const Refusal& refusal) {
      return CannotRun(refusal.status, *current);
    }
    return std::move(lowered_);
  }

 private:
  friend class Call;

  Values LowerNode(const StaticNode& node) {
    // Text is usually the message of an assertion, which no rule reads.
    if (!node.outputs.empty() && std::ranges::all_of(node.outputs, IsText)) return {};
    const auto rule = RuleTable().find(node.op);
    if (node.replaced) Refuse("the op has been replaced with a kernel for the CPU");
    if (rule == RuleTable().end()) Refuse("devices do not have the op");

    const Call call(*this, node);
    const auto count = static_cast<int>(node.outputs.size());
    Values values;
    if (count > 0 && std::ranges::all_of(node.outputs, IsEmpty)) {
      if (Draws(node)) call.TakeStream();  // It counts, though it gives nothing.
      for (int i = 0; i < count; ++i) values.push_back(call.Filled(0, i));
      return values;
    }
    values = std::visit([&](auto write) { return Write(write, call); }, rule->second.write);
    if (std::ssize(values) != count) Refuse("its rule gives another number of outputs");
    for (int i = 0; i < count; ++i) {
      if (values[i].dtype() != call.dtype(i)) {
        Refuse(Concat("its rule does not give the dtype ", call.dtype(i)));
      }
      values[i] = Reshape(values[i], call.shape(i));
    }
    return values;
  }

  const Tensor* FindConstant(Port port) const {
    const StaticNode& node = step_.nodes[port.node];
    return node.kernel ? nullptr : internal::FindAttr<Tensor>(node, "value");
  }

  Value Read(Port port) const {
    const DType dtype = step_.nodes[port.node].outputs[port.output].dtype;
    if (!IsDeviceDType(dtype)) Refuse(Concat("devices do not have the dtype ", dtype));
    const Tensor* const constant = FindConstant(port);
    return constant != nullptr ? Constant(program_, *constant) : outputs_[port.node][port.output];
  }

  bool Draws(const StaticNode& node) const {
    return engine_.options().ops->TraitsOf(node.op).effect == OpEffect::kRandom;
  }

  const internal::StaticStep& step_;
  internal::Engine& engine_;
  Program& program_;
  std::vector<Values> outputs_;  // Of each node that is not a constant.
  std::optional<Value> failure_;
  LoweredStep lowered_;
};

Program& Call::program() const { return step_.program_; }

Value Call::operator[](int input) const { return step_.Read(PortOf(input)); }

Values Call::Inputs(int first, int last) const {
  Values values;
  for (int input = first; input < last; ++input) values.push_back((*this)[input]);
  return values;
}

const Tensor* Call::FindConstant(int input) const { return step_.FindConstant(PortOf(input)); }

const Tensor& Call::ConstantInput(int input) const {
  const Tensor* const constant = FindConstant(input);
  if (constant == nullptr) Refuse(Concat("its input ", input, " is not a constant"));
  return *constant;
}

std::vector<int64_t> Call::Integers(int input) const {
  const Tensor& constant = ConstantInput(input);
  std::vector<int64_t> integers;
  const absl::Status status =
      internal::Dispatch(internal::kIntegers, constant.dtype(), [&]<typename T>() {
        integers.assign(constant.values<T>().begin(), constant.values<T>().end());
      });
  if (!status.ok()) throw Refusal{status};
  return integers;
}

std::vector<int64_t> Call::GetIntegers(std::string_view attr, std::vector<int64_t> fallback) const {
  const auto* const list = internal::FindAttr<std::vector<Attr>>(node_, attr);
  if (list == nullptr) return fallback;
  std::vector<int64_t> integers;
  for (const Attr& item : *list) integers.push_back(std::get<int64_t>(item.value()));
  return integers;
}

void Call::Check(Value holds, std::string_view message) const {
  if (holds.size() == 0) return;
  Value fails = Reshape(Reduce(Function::kOr, ~holds, AxisRange(0, holds.rank())), {});
  if (node_.guard) fails = fails & step_.Read(*node_.guard);
  std::vector<absl::Status>& failures = step_.lowered_.failures;
  failures.push_back(internal::AtNode(InvalidArgument(message), node_.op, node_.name));
  const Value earlier = step_.failure_.value_or(lowering::Filled(program(), DType::kInt32, {}, 0));
  step_.failure_ = Select(fails & Equal(earlier, 0), failures.size(), earlier);
}

Value Call::TakeStream() const {
  LoweredStep& lowered = step_.lowered_;
  if (!lowered.streams) {
    const int64_t count = std::ranges::count_if(step_.step_.nodes, [&](const StaticNode& node) {
      return node.kernel && step_.Draws(node);
    });
    lowered.streams = program().Input(DType::kUInt64, {count, kWordsOfStream}, Sharing::kPerClient);
  }
  const Value streams(program(), *lowered.streams);
  const Value stream = Slice(streams, 0, std::ssize(lowered.draws), 1);
  lowered.draws.push_back(
      {node_.name_hashes, Get<int64_t>("seed"), Get<int64_t>("seed2"), *shape().ElementCount()});
  return Reshape(stream, {kWordsOfStream});
}

Tensor Call::RunOnCpu(const std::vector<Tensor>& inputs) const {
  const CancelToken never;
  internal::RunContext run(step_.engine_, never, RandomKey());
  const auto outputs = internal::RunKernel(
      node_.kernel, inputs, static_cast<int>(node_.outputs.size()), run, /*pure=*/true);
  if (!outputs.ok()) throw Refusal{outputs.status()};
  return outputs->front();
}

}  // namespace lowering

Tensor LoweredStep::NextStreams(internal::RunContext& run) const {
  Tensor words = *Tensor::Allocate(DType::kUInt64, {std::ssize(draws), lowering::kWordsOfStream});
  auto* next = words.mutable_data<uint64_t>();
  const uint64_t caller = run.node;
  for (const Draw& draw : draws) {
    for (const uint64_t hash : draw.name_hashes) run.node = internal::Mix(run.node, hash);
    next =
        std::ranges::copy(internal::TakeStream(run, draw.seed, draw.seed2, draw.samples), next).out;
    run.node = caller;
  }
  return words;
}

absl::Status LoweredStep::Failure(int32_t number) const {
  if (number == 0) return absl::OkStatus();
  if (number > 0 && number <= std::ssize(failures)) return failures[number - 1];
  return absl::InternalError(Concat("the device reported the unknown failure ", number));
}

absl::StatusOr<LoweredStep> LowerStep(const internal::StaticStep& step, internal::Engine& engine,
                                      Program& program, std::span<const NodeId> arguments) try {
  return lowering::StepLowering(step, engine, program).Run(arguments);
} catch (...) {
  return StatusFromCurrentException();
}

std::vector<std::string> LoweredOps() {
  std::vector<std::string> ops;
  for (const auto& [op, rule] : lowering::RuleTable()) ops.emplace_back(op);
  return ops;
}

}  // namespace muster::gpu
