#include "muster/engine/offload/device_work.h"

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>
#include <utility>

#include "muster/engine/offload/loops.h"
#include "muster/engine/support/variable.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

// A client's state is copied when its group splits, and its message and the sums are made from it.
constexpr size_t kCopiesOfState = 6;

int AddInput(OpTrace& trace, const Tensor& tensor) {
  const DeviceTensor* const elsewhere = AsDeviceTensor(tensor);
  if (elsewhere != nullptr && elsewhere->trace && elsewhere->trace->work != nullptr) {
    trace.depth = std::max(trace.depth, elsewhere->trace->depth + 1);
  }
  // A small tensor holds its elements inline, so its address says nothing.
  constexpr size_t kLargestInline = 16;
  if (elsewhere != nullptr || tensor.byte_size() > kLargestInline) {
    const void* const address = elsewhere != nullptr ? static_cast<const void*>(elsewhere)
                                                     : static_cast<const void*>(tensor.bytes());
    const auto [found, added] = trace.input_at.try_emplace(address, trace.inputs.size());
    if (!added && SpecOf(trace.inputs[found->second]) == SpecOf(tensor)) return found->second;
  }
  trace.inputs.push_back(tensor);
  return static_cast<int>(trace.inputs.size()) - 1;
}

// The same for traces that one static step can stand for.
Digest KeyOf(const OpTrace& trace) {
  Digester digester(HashFunction::kXxh3);
  for (const OpTrace::Op& op : trace.ops) {
    digester.AddNumber(op.step->id);
    for (const int operand : op.operands) digester.AddNumber(operand);
  }
  for (const auto& value : trace.values) digester.AddNumber(value.expired() ? 0 : 1);
  return digester.Finish();
}

// The ops' steps, one after another. Its results are the values that are still in use.
StaticStep Concatenate(const OpTrace& trace) {
  StaticStep all;
  for (const Tensor& input : trace.inputs) {
    const auto index = static_cast<int>(all.nodes.size());
    all.arguments.push_back(SpecOf(input));
    all.nodes.push_back({.name = Concat("argument_", index),
                         .op = std::string(kArgumentOp),
                         .attrs = {{"index", index}},
                         .outputs = {all.arguments.back()}});
  }
  std::vector<Port> values;
  for (const OpTrace::Op& op : trace.ops) {
    const StaticStep& step = *op.step->step;
    const auto num_arguments = static_cast<int>(step.arguments.size());
    const int shift = static_cast<int>(all.nodes.size()) - num_arguments;
    const auto moved = [&](Port port) {
      if (port.node >= num_arguments) return Port{port.node + shift, port.output};
      const int operand = op.operands[port.node];
      return operand >= 0 ? values[operand] : Port{~operand};
    };
    for (StaticNode node : std::span(step.nodes).subspan(num_arguments)) {
      for (Port& input : node.inputs) input = moved(input);
      all.nodes.push_back(std::move(node));
    }
    for (const Port result : step.results) {
      if (step.nodes[result.node].kernel) values.push_back(moved(result));
    }
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (!trace.values[i].expired()) all.results.push_back(values[i]);
  }
  return all;
}

// Gives the values that are in use their memory.
void Publish(const OpTrace& trace, std::span<const Tensor> results) {
  for (const auto& weak : trace.values) {
    const std::shared_ptr<DeviceTensor> value = weak.lock();
    if (!value) continue;
    *value = *AsDeviceTensor(results.front());
    results = results.subspan(1);
  }
}

// Drops the inputs, so that the steps that follow can have their memory.
void Retire(OpTrace& trace, absl::Status status) {
  if (!trace.status.ok()) status = trace.status;
  trace = {.status = std::move(status)};
}

size_t StateBytes(const ClientLoop& loop) {
  size_t bytes = 0;
  for (const Tensor& tensor : loop.state) bytes += BytesOf(SpecOf(tensor));
  for (const Tensor& tensor : loop.captured) {
    const Variable* const variable = tensor.object<Variable>();
    if (variable != nullptr) bytes += BytesOf(SpecOf(variable->value));
  }
  return bytes;
}

}  // namespace

DeviceWork::~DeviceWork() {
  for (const auto& trace : traces_) Retire(*trace, absl::CancelledError("its call has ended"));
}

std::vector<Tensor> DeviceWork::Record(std::shared_ptr<OpTrace>& open, Engine& engine,
                                       const std::shared_ptr<const OpStep>& op,
                                       std::span<const Tensor> operands) {
  const StaticStep& step = *op->step;
  const auto is_computed = [&](Port port) { return step.nodes[port.node].kernel != nullptr; };
  if (std::ranges::any_of(step.results, is_computed)) {
    if (!open || open->work == nullptr) {
      open =
          traces_.emplace_back(std::make_shared<OpTrace>(OpTrace{.work = this, .engine = &engine}));
    }
    std::vector<int> indices;
    for (const Tensor& operand : operands) {
      const DeviceTensor* const elsewhere = AsDeviceTensor(operand);
      const bool is_own = elsewhere != nullptr && elsewhere->trace == open;
      indices.push_back(is_own ? elsewhere->value : ~AddInput(*open, operand));
    }
    open->ops.push_back({op, std::move(indices)});
  }

  std::vector<Tensor> results;
  for (const Port port : step.results) {
    const StaticNode& source = step.nodes[port.node];
    if (!is_computed(port)) {
      const bool is_operand = port.node < std::ssize(operands);
      results.push_back(is_operand ? operands[port.node] : *FindAttr<Tensor>(source, "value"));
      continue;
    }
    auto value = std::make_shared<DeviceTensor>();
    value->spec = source.outputs[port.output];
    value->trace = open;
    value->value = static_cast<int>(open->values.size());
    wanted_bytes_ += 2 * BytesOf(value->spec);
    open->values.push_back(value);
    results.push_back(Tensor::Variant(std::move(value)));
  }
  return results;
}

void DeviceWork::Flush() {
  const std::vector<std::shared_ptr<OpTrace>> traces = std::exchange(traces_, {});
  // A trace runs only after those that it reads, so nothing changes its key before then.
  std::map<std::tuple<int, uint64_t, uint64_t>, std::vector<OpTrace*>> alike;
  for (const auto& trace : traces) {
    const Digest key = KeyOf(*trace);
    alike[{trace->depth, key.high, key.low}].push_back(trace.get());
  }
  for (const auto& [rank, members] : alike) {
    const Digest key{std::get<1>(rank), std::get<2>(rank)};
    std::vector<OpTrace*> runnable;
    for (OpTrace* const trace : members) {
      for (const Tensor& input : trace->inputs) trace->status.Update(CheckComputed(input));
      if (trace->status.ok()) runnable.push_back(trace);
    }
    const absl::Status status = runnable.empty() ? absl::OkStatus() : RunAlike(key, runnable);
    for (OpTrace* const trace : members) Retire(*trace, status);
  }
}

absl::Status DeviceWork::RunAlike(const Digest& key, std::span<OpTrace* const> traces) try {
  const OpTrace& first = *traces.front();
  if (std::ranges::all_of(first.values, &std::weak_ptr<DeviceTensor>::expired)) return {};
  std::shared_ptr<DeviceStep> step = device_.trace_steps().Find(key).value_or(nullptr);
  if (!step) {
    const auto whole = std::make_shared<const StaticStep>(Concatenate(first));
    MUSTER_ASSIGN_OR_RETURN(
        step, device_.Load(whole, std::vector(whole->results.size(), -1), *first.engine));
    device_.trace_steps().Insert(key, step);
  }

  const CancelToken never;
  RunContext run(*first.engine, never, RandomKey());  // No op that draws is recorded.
  std::vector failed_checks(traces.size(), Tensor::Scalar<int32_t>(0));
  std::vector<DeviceStep::Call> calls;
  for (OpTrace* const trace : traces) {
    DeviceStep::Call call{.run = &run, .failed_check = &failed_checks[calls.size()]};
    for (Tensor& input : trace->inputs) call.arguments.push_back(&input);
    calls.push_back(std::move(call));
  }
  MUSTER_RETURN_IF_ERROR(step->Run(calls));
  for (size_t i = 0; i < traces.size(); ++i) {
    traces[i]->status = ReadFailedCheck(*step, failed_checks[i]);
    if (traces[i]->status.ok()) Publish(*traces[i], calls[i].results);
  }
  return absl::OkStatus();
} catch (...) {
  return StatusFromCurrentException();
}

void DeviceWork::Wait() {
  if (turns_.in_task()) return turns_.Yield();
  Flush();
}

absl::Status DeviceWork::RunOnDevice(ClientLoop& loop) {
  wanted_bytes_ += kCopiesOfState * StateBytes(loop);
  loops_.push_back(&loop);
  if (!turns_.in_task()) RunLoops();
  while (!loop.done) turns_.Yield();
  return loop.status;
}

void DeviceWork::RunLoops() {
  Flush();
  const StepCounts counts = RunTogether(device_, std::exchange(loops_, {}), parallel_reads_);
  device_steps_ += counts.device;
  cpu_steps_ += counts.cpu;
}

absl::StatusOr<int64_t> DeviceWork::RunClients(int64_t waiting,
                                               absl::FunctionRef<void(int64_t)> client) {
  // The first client goes alone as far as its loop, or its end, which shows what a client needs.
  MUSTER_RETURN_IF_ERROR(turns_.Start([&] { client(0); }));
  while (turns_.yielded() > 0 && loops_.empty()) {
    Flush();
    turns_.ResumeAll();
  }
  const size_t fitting = std::clamp<size_t>(device_.part_of_budget() / (wanted_bytes_ + 1), 1,
                                            Lockstep::kLargestGroup);
  const int64_t size = std::min(waiting, static_cast<int64_t>(std::bit_floor(fitting)));

  absl::Status started;
  for (int64_t i = 1; i < size && started.ok(); ++i) {
    started = turns_.Start([&, i] { client(i); });
  }
  while (turns_.yielded() > 0) {
    // The loops wait for any client that may yet come to one.
    loops_.size() == turns_.yielded() ? RunLoops() : Flush();
    turns_.ResumeAll();
  }
  Flush();
  MUSTER_RETURN_IF_ERROR(started);
  return size;
}

}  // namespace muster::internal
