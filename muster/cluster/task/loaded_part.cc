#include "muster/cluster/task/loaded_part.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "muster/cluster/placement/op_traits.h"
#include "muster/cluster/task/forwarding.h"
#include "muster/engine/support/graph_loader.h"
#include "muster/engine/support/offload.h"

namespace muster::cluster::internal {
namespace {

// Waking a thread takes a good part of this.
constexpr int64_t kQuickNanos = 100'000;
constexpr int kQuickRunsToTrust = 2;
constexpr size_t kLargestQuickArguments = 64 << 10;

// If not, past runs say nothing of how long the next will take.
bool HasSteadySizes(const std::vector<Node>& nodes, const OpTable& ops) {
  absl::flat_hash_set<std::string> constants;
  for (const Node& node : nodes) {
    if (node.op == "Const") constants.insert(node.name);
  }
  const auto steady = [&](const std::string& input) {
    return input.starts_with('^') || constants.contains(input);
  };
  return std::ranges::all_of(nodes, [&](const Node& node) {
    return !ops.TraitsOf(node.op).expands || std::ranges::all_of(node.inputs, steady);
  });
}

}  // namespace

size_t BytesOf(std::span<const Tensor> tensors) {
  size_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.valid() ? tensor.MemorySize() : 0;
  return bytes;
}

LoadedSegment::LoadedSegment(Segment segment, bool has_branches, size_t first_argument)
    : segment_(std::move(segment)), has_branches_(has_branches), first_argument_(first_argument) {}

absl::Status LoadedSegment::Compile(Host& host) {
  if (segment_.device < 0 || segment_.device >= host.num_devices() || segment_.inputs.empty()) {
    return InvalidArgument("a segment needs an input, and one of this worker's devices");
  }
  const OpTable& ops = host.ops();
  const std::vector<Node>& nodes = segment_.graph.nodes();
  Engine& engine = host.engine(segment_.device);
  // A GPU may keep a thread waiting for the work of others.
  brief_ = !engine.options().device &&
           std::ranges::all_of(nodes, [&](const Node& node) { return IsBrief(node.op, ops); }) &&
           HasSteadySizes(nodes, ops);
  always_forwards_ =
      std::ranges::any_of(nodes, [](const Node& node) { return node.attrs.contains(kHomeAttr); });
  MUSTER_ASSIGN_OR_RETURN(plan_, MakePlan(engine));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Plan>> LoadedSegment::MakePlan(Engine& engine) const try {
  return GraphLoader(engine, segment_.graph).CompileLowered(segment_.cut, has_branches_);
} catch (...) {
  return StatusFromCurrentException();
}

bool LoadedSegment::IsQuick(std::span<const Tensor> arguments) const {
  if (!brief_ || always_forwards_ || quick_runs_ < kQuickRunsToTrust) return false;
  return std::ranges::count(arguments, DType::kVariant, &Tensor::dtype) == 0 &&
         BytesOf(arguments) <= quick_bytes_ && !HasForeignHandle(arguments);
}

void LoadedSegment::NoteDuration(size_t argument_bytes, int64_t nanos) const {
  if (nanos > kQuickNanos) {
    quick_runs_ = 0;
    quick_bytes_ = 0;
    return;
  }
  if (quick_runs_ < kQuickRunsToTrust) ++quick_runs_;
  if (argument_bytes > quick_bytes_)
    quick_bytes_ = std::min(argument_bytes, kLargestQuickArguments);
}

absl::Status LoadedSegment::Run(Host& host, RunSite site, const CancelToken& cancel,
                                const RandomKey& key, std::span<Tensor> arguments,
                                std::span<Tensor> results) const {
  if (!has_branches_ && !std::ranges::all_of(arguments, &Tensor::valid)) {
    return InvalidArgument("a tensor is missing from a step that has no branches");
  }
  const auto run_plan = [&](const Plan& plan, Engine& engine) {
    RunContext run(engine, cancel, key, site);
    const ::muster::internal::OffloadScope offload(run);
    MUSTER_RETURN_IF_ERROR(plan.Run(run, arguments, results));
    return offload.Finish(results);
  };
  if (!always_forwards_ && !HasForeignHandle(arguments)) {
    return run_plan(*plan_, host.engine(segment_.device));
  }
  Engine& engine = host.forwarding_engine(segment_.device);
  std::call_once(forwarding_once_, [&] { forwarding_plan_ = MakePlan(engine); });
  MUSTER_RETURN_IF_ERROR(forwarding_plan_.status());
  return run_plan(**forwarding_plan_, engine);
}

absl::StatusOr<std::shared_ptr<const LoadedPart>> LoadedPart::Load(Part part, Host& host) {
  const auto loaded = std::make_shared<LoadedPart>();
  loaded->traced = part.traced;
  for (Segment& segment : part.segments) {
    const size_t first_argument = loaded->num_arguments;
    for (const Wire wire : segment.inputs) {
      loaded->readings[wire].push_back({loaded->segments.size(), loaded->num_arguments++});
    }
    MUSTER_RETURN_IF_ERROR(
        loaded->segments.emplace_back(std::move(segment), part.has_branches, first_argument)
            .Compile(host));
  }
  return loaded;
}

}  // namespace muster::cluster::internal
