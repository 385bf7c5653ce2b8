#include "muster/gpu/compiler/executable.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "muster/base/scheduler.h"
#include "muster/base/status.h"
#include "muster/gpu/compiler/fusion.h"
#include "muster/gpu/compiler/memory_plan.h"
#include "muster/gpu/compiler/schedule.h"

namespace muster::gpu {
namespace {

// For how many sizes of a group an executable keeps its list of commands.
constexpr size_t kMostCommandLists = 128;

// A count of bytes that grows with the group.
struct GroupBytes {
  size_t For(int clients) const { return fixed + per_client * clients; }

  size_t fixed = 0;
  size_t per_client = 0;
};

GroupBytes BytesOf(const Node& node, bool per_client) {
  const size_t bytes = node.size() * ElementSize(node.dtype);
  return per_client ? GroupBytes{0, bytes} : GroupBytes{bytes, 0};
}

// What a run needs of one of its buffers.
struct Parameter {
  std::string name;
  GroupBytes bytes;
  size_t alignment = 1;
  bool written = false;
};

// Where a stored node lies.
struct Home {
  int buffer = 0;
  GroupBytes offset;
};

absl::Status CheckBuffers(std::span<const Parameter> parameters, std::span<const Buffer> buffers,
                          int clients) {
  std::vector<std::tuple<const void*, size_t, size_t>> starts;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const size_t bytes = parameters[i].bytes.For(clients);
    if (bytes == 0) continue;
    if (buffers[i].size < bytes || buffers[i].offset % parameters[i].alignment != 0) {
      return InvalidArgument(parameters[i].name, " needs ", bytes, " aligned bytes for ", clients,
                             " clients, but its buffer has ", buffers[i].size, " at offset ",
                             buffers[i].offset);
    }
    starts.emplace_back(buffers[i].memory.get(), buffers[i].offset, i);
  }
  std::ranges::sort(starts);
  for (auto first = starts.begin(); first != starts.end(); ++first) {
    const auto [memory, offset, i] = *first;
    const std::tuple end(memory, offset + parameters[i].bytes.For(clients), size_t{0});
    for (auto next = first + 1; next != starts.end() && *next < end; ++next) {
      const Parameter& other = parameters[std::get<2>(*next)];
      if (parameters[i].written || other.written) {
        return InvalidArgument("the buffers of ", parameters[i].name, " and ", other.name,
                               " overlap, and one is written");
      }
    }
  }
  return absl::OkStatus();
}

// A run's buffers are its inputs, its outputs, its workspace, and then the program's constants.
class CompiledProgram final : public Executable {
 public:
  CompiledProgram(std::shared_ptr<Driver> driver, const Program& program)
      : driver_(std::move(driver)),
        fused_(Fuse(program)),
        schedule_(MakeSchedule(program, fused_)),
        input_count_(program.inputs().size()) {
    PlaceInputsAndOutputs(program);
    PlaceInWorkspace();
  }

  absl::Status UploadConstants() {
    std::vector<NodeId> constants;
    std::vector<Lifetime> lifetimes;
    for (size_t number = 0; number < fused_.nodes.size(); ++number) {
      const FusedNode& node = fused_.nodes[number];
      if (!node.stored || node.primitive != Primitive::kConstant) continue;
      constants.push_back(static_cast<NodeId>(number));
      lifetimes.push_back({node.constant.byte_size()});
    }
    const MemoryPlan plan = PlanMemory(lifetimes);
    MUSTER_ASSIGN_OR_RETURN(constants_, driver_->Allocate(plan.bytes));
    for (size_t i = 0; i < constants.size(); ++i) {
      const Tensor tensor = std::move(fused_[constants[i]].constant);
      homes_[constants[i]] = {static_cast<int>(parameters_.size()), {plan.offsets[i]}};
      MUSTER_RETURN_IF_ERROR(driver_->Write({tensor.bytes(), tensor.byte_size()},
                                            constants_.Part(plan.offsets[i], tensor.byte_size())));
    }
    return absl::OkStatus();
  }

  absl::Status CompileKernels() {
    std::map<std::string_view, size_t> numbers;
    std::vector<const std::string*> texts;
    for (const ScheduledStep& step : schedule_.steps) {
      if (step.kernel && numbers.emplace(step.kernel->text, texts.size()).second) {
        texts.push_back(&step.kernel->text);
      }
    }
    std::vector<absl::StatusOr<std::shared_ptr<void>>> compiled(texts.size());
    Scheduler::Default()->ParallelFor(
        std::ssize(texts), [&](int64_t i) { compiled[i] = driver_->Compile(*texts[i]); });
    for (const auto& kernel : compiled) MUSTER_RETURN_IF_ERROR(kernel.status());
    for (const ScheduledStep& step : schedule_.steps) {
      kernels_.push_back(step.kernel ? *compiled[numbers[step.kernel->text]] : nullptr);
    }
    return absl::OkStatus();
  }

  size_t WorkspaceBytes(int clients) const override {
    return parameters_.back().bytes.For(clients);
  }

  int command_count() const override {
    return static_cast<int>(schedule_.steps.size() + schedule_.late_updates.size());
  }

  absl::Status Run(int clients, std::span<const Buffer> inputs, std::span<const Buffer> outputs,
                   const Buffer& workspace) override {
    if (clients < 1 || clients > kMostClients) {
      return InvalidArgument("a run takes 1 to ", kMostClients, " clients, and not ", clients);
    }
    const size_t output_count = parameters_.size() - input_count_ - 1;
    if (inputs.size() != input_count_ || outputs.size() != output_count) {
      return InvalidArgument("the program has ", input_count_, " inputs and ", output_count,
                             " outputs, but was given ", inputs.size(), " and ", outputs.size());
    }
    std::vector<Buffer> buffers(inputs.begin(), inputs.end());
    buffers.insert(buffers.end(), outputs.begin(), outputs.end());
    buffers.insert(buffers.end(), {workspace, constants_});
    MUSTER_RETURN_IF_ERROR(CheckBuffers(parameters_, buffers, clients));
    auto commands = command_lists_.Find(clients);
    if (!commands) commands = command_lists_.Insert(clients, MakeCommands(clients));
    return driver_->Run(*commands, buffers);
  }

 private:
  using CommandList = std::shared_ptr<const std::vector<Command>>;

  int AddParameter(std::string name, const Node& node, bool per_client) {
    parameters_.push_back({std::move(name), BytesOf(node, per_client), ElementSize(node.dtype)});
    return static_cast<int>(parameters_.size()) - 1;
  }

  void PlaceInputsAndOutputs(const Program& program) {
    for (const NodeId id : program.inputs()) {
      const Node& node = fused_[id];
      homes_[id] = {AddParameter(Concat("input ", parameters_.size()), node, node.per_client)};
    }
    for (const ProgramOutput& output : program.outputs()) {
      const int buffer = output.replaced_input
                             ? homes_[*output.replaced_input].buffer
                             : AddParameter(Concat("output ", parameters_.size() - input_count_),
                                            fused_[output.value], output.per_client);
      parameters_[buffer].written = true;
      output_buffers_.push_back(buffer);
    }
  }

  // Shared values come first. After them, the plan for one client is stretched by the size of the
  // group, so that each value has room for all clients in one piece.
  void PlaceInWorkspace() {
    std::map<NodeId, Lifetime> lifetimes;
    for (size_t place = 0; place < schedule_.steps.size(); ++place) {
      for (const NodeId id : schedule_.steps[place].written) {
        const FusedNode& node = fused_[id];
        if (node.output && !schedule_.late_updates.contains(id)) {
          homes_[id] = {output_buffers_[*node.output]};
        } else {
          lifetimes.emplace(id, Lifetime{BytesOf(node, false).fixed, place, place});
        }
      }
      for (const NodeId id : schedule_.steps[place].loaded) {
        if (lifetimes.contains(id)) lifetimes[id].last_step = place;
      }
    }
    for (const NodeId id : schedule_.late_updates) lifetimes[id].last_step = schedule_.steps.size();

    GroupBytes total;
    for (const bool per_client : {false, true}) {
      std::vector<NodeId> ids;
      std::vector<Lifetime> values;
      for (const auto& [id, lifetime] : lifetimes) {
        if (fused_[id].per_client != per_client) continue;
        ids.push_back(id);
        values.push_back(lifetime);
      }
      const MemoryPlan plan = PlanMemory(values);
      for (size_t i = 0; i < ids.size(); ++i) {
        homes_[ids[i]] = {
            static_cast<int>(parameters_.size()),
            per_client ? GroupBytes{total.fixed, plan.offsets[i]} : GroupBytes{plan.offsets[i]}};
      }
      (per_client ? total.per_client : total.fixed) = plan.bytes;
    }
    parameters_.push_back({"the workspace", total, kAlignment, true});
  }

  Address AddressOf(NodeId id, int64_t element, int clients) const {
    const Home& home = homes_.at(id);
    return {home.buffer, home.offset.For(clients) + element * ElementSize(fused_[id].dtype)};
  }

  Multiply MakeMultiply(NodeId id, int clients) const {
    const FusedNode& node = fused_[id];
    const auto matrices = [&](const StridedMatrices& factor) {
      const Node& source = fused_[factor.node];
      return Matrices{AddressOf(factor.node, factor.offset, clients),
                      source.per_client ? source.size() : 0, factor.batch_stride, factor.row_stride,
                      factor.column_stride};
    };
    return {.a = matrices(node.factors[0]),
            .b = matrices(node.factors[1]),
            .result = AddressOf(id, 0, clients),
            .clients = node.per_client ? clients : 1,
            .batches = node.shape[0],
            .m = node.shape[1],
            .n = node.shape[2],
            .k = node.terms};
  }

  CommandList MakeCommands(int clients) const {
    auto commands = std::make_shared<std::vector<Command>>();
    for (size_t place = 0; place < schedule_.steps.size(); ++place) {
      const ScheduledStep& step = schedule_.steps[place];
      const NodeId first = step.written.front();
      if (!step.kernel) {
        commands->push_back(MakeMultiply(first, clients));
        continue;
      }
      Launch launch{
          kernels_[place], {}, step.kernel->blocks, fused_[first].per_client ? clients : 1};
      for (const KernelArgument& argument : step.kernel->arguments) {
        launch.arguments.push_back(AddressOf(argument.node, argument.offset, clients));
      }
      commands->push_back(std::move(launch));
    }
    for (const NodeId id : schedule_.late_updates) {
      const int buffer = output_buffers_[*fused_[id].output];
      commands->push_back(
          Copy{AddressOf(id, 0, clients), {buffer}, parameters_[buffer].bytes.For(clients)});
    }
    return commands;
  }

  const std::shared_ptr<Driver> driver_;
  FusedProgram fused_;
  const Schedule schedule_;
  const size_t input_count_;
  std::vector<Parameter> parameters_;
  std::vector<int> output_buffers_;  // For each of the program's outputs and updates.
  std::map<NodeId, Home> homes_;
  Buffer constants_;
  std::vector<std::shared_ptr<void>> kernels_;  // For each step.
  internal::LruCache<int, CommandList> command_lists_{kMostCommandLists};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Executable>> Executable::Compile(std::shared_ptr<Driver> driver,
                                                                const Program& program) {
  MUSTER_RETURN_IF_ERROR(program.status());
  auto compiled = std::make_unique<CompiledProgram>(std::move(driver), program);
  MUSTER_RETURN_IF_ERROR(compiled->UploadConstants());
  MUSTER_RETURN_IF_ERROR(compiled->CompileKernels());
  return compiled;
}

}  // namespace muster::gpu
