#include "muster/kernels/random/streams.h"

#include <memory>
#include <utility>

#include "absl/strings/str_split.h"
#include "muster/engine/support/device.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/run_context.h"
#include "muster/engine/support/seeded_streams.h"
#include "muster/engine/support/variable.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

constexpr int32_t kPhiloxAlgorithm = 1;
constexpr int32_t kAnyAlgorithm = 3;

absl::Status ExpectPhilox(const Tensor& algorithm) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(algorithm, 0, "alg"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t id, ReadInteger(algorithm, "alg"));
  if (id == kPhiloxAlgorithm || id == kAnyAlgorithm) return absl::OkStatus();
  return InvalidArgument("random algorithm ", id, " is not supported; use Philox");
}

absl::StatusOr<Philox> StreamFromKey(const Tensor& key, const Tensor& counter,
                                     const Tensor& algorithm) {
  MUSTER_RETURN_IF_ERROR(ExpectPhilox(algorithm));
  if (key.dtype() != DType::kUInt64 || key.shape() != Shape{1}) {
    return InvalidArgument("key must be uint64[1], but is ", key.TypeString());
  }
  if (counter.dtype() != DType::kUInt64 || counter.rank() != 1 || counter.size() < 2) {
    return InvalidArgument("counter must be uint64[2], but is ", counter.TypeString());
  }
  const auto* const halves = counter.data<uint64_t>();
  return Philox(key.scalar<uint64_t>(), absl::MakeUint128(halves[1], halves[0]));
}

absl::Status GetKeyCounter(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Philox stream, StreamFromSeed(context.input(0)));
  context.SetOutput(0, Tensor::Vector({stream.key()}));
  context.SetOutput(1, Tensor::Vector({absl::Uint128Low64(stream.counter()),
                                       absl::Uint128High64(stream.counter())}));
  if (context.num_outputs() > 2) context.SetOutput(2, Tensor::Scalar(kPhiloxAlgorithm));
  return absl::OkStatus();
}

absl::Status GetAlgorithm(KernelContext& context) {
  return SetResult(context, Tensor::Scalar(kPhiloxAlgorithm));
}

absl::Status ReadAndSkip(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const uint64_t samples, ReadScalar<uint64_t>(context.input(2), "delta"));
  MUSTER_ASSIGN_OR_RETURN(const Philox stream,
                          TakeFromGenerator(context.input(0), context.input(1), samples));
  return SetResult(context,
                   Tensor::Vector({static_cast<int64_t>(absl::Uint128Low64(stream.counter())),
                                   static_cast<int64_t>(absl::Uint128High64(stream.counter())),
                                   static_cast<int64_t>(stream.key())}));
}

// Which of an op's inputs make its stream.
struct StreamInputs {
  int first = 0;
  int count = 0;
};

StreamInputs FindStreamInputs(std::string_view inputs) {
  int index = 0;
  for (const absl::string_view name : absl::StrSplit(ToAbsl(inputs), ", ")) {
    if (name == "seed") return {index, 1};
    if (name == "key") return {index, 3};
    ++index;
  }
  return {};
}

absl::StatusOr<Philox> OpenStream(KernelContext& context, StreamInputs inputs,
                                  const NodeSeeds& seeds) {
  if (inputs.count == 0) return seeds.NextStream(RunOf(context), /*blocks=*/0);
  if (inputs.count == 1) return StreamFromSeed(context.input(inputs.first));
  return StreamFromKey(context.input(inputs.first), context.input(inputs.first + 1),
                       context.input(inputs.first + 2));
}

}  // namespace

absl::StatusOr<Philox> StreamFromSeed(const Tensor& seed) {
  if (seed.shape() != Shape{2}) {
    return InvalidArgument("seed must have shape [2], but has shape ", seed.shape());
  }
  MUSTER_ASSIGN_OR_RETURN(const Integers seeds, ReadIntegers(seed, "seed"));
  return Philox::FromStatelessSeeds(seeds[0], seeds[1]);
}

// The variable holds the counter and then the key.
absl::StatusOr<Philox> TakeFromGenerator(const Tensor& handle, const Tensor& algorithm,
                                         uint64_t samples) {
  constexpr int64_t kStateSize = 3;
  MUSTER_RETURN_IF_ERROR(ExpectPhilox(algorithm));
  MUSTER_ASSIGN_OR_RETURN(Variable* const variable, InitializedVariable(handle));
  Tensor& state = variable->value;
  if (state.dtype() != DType::kInt64 || state.rank() != 1 || state.size() < kStateSize) {
    return InvalidArgument("a generator's state must be int64[3], but is ", state.TypeString());
  }
  state.MakeUnique();
  auto* const words = state.mutable_data<int64_t>();
  const Philox stream(words[2], absl::MakeUint128(words[1], words[0]));
  const absl::uint128 counter = stream.Skipped(samples * kBlocksPerSample).counter();
  words[0] = static_cast<int64_t>(absl::Uint128Low64(counter));
  words[1] = static_cast<int64_t>(absl::Uint128High64(counter));
  return stream;
}

NodeSeeds::NodeSeeds(NodeInfo& node)
    : seed_(node.Get<int64_t>("seed", 0)), seed2_(node.Get<int64_t>("seed2", 0)) {}

uint64_t* NodeSeeds::FindPosition(RunContext& run) const {
  if (!seeded()) return nullptr;
  if (run.seeded_streams != nullptr) return &run.seeded_streams->PositionOf(run.node);
  if (run.site.device == nullptr) return nullptr;
  // Nothing else has this name, so the object is of the right kind.
  const auto streams = run.site.device->session_resources.FindOrCreate<SeededStreams>(
      "seeded streams", std::make_shared<SeededStreams>);
  return &(*streams)->PositionOf(run.node);
}

Philox NodeSeeds::NextStream(RunContext& run, uint64_t blocks) const {
  if (!seeded()) return Philox::FromKey(run.NextRandomKey());
  if (uint64_t* const position = FindPosition(run)) {
    return Philox::FromSeeds(seed_, seed2_).Skipped(std::exchange(*position, *position + blocks));
  }
  const RandomKey seeds{static_cast<uint64_t>(seed_), static_cast<uint64_t>(seed2_)};
  return Philox::FromKey(seeds.Derive(run.key.repeatable).Derive(run.NextStep()));
}

void NodeSeeds::Reserve(RunContext& run, uint64_t blocks) const {
  if (uint64_t* const position = FindPosition(run)) *position += blocks;
}

std::array<uint64_t, 3> TakeStream(RunContext& run, int64_t seed, int64_t seed2, int64_t samples) {
  const Philox stream = NodeSeeds(seed, seed2).NextStream(run, samples * kBlocksPerSample);
  return {stream.key(), absl::Uint128Low64(stream.counter()),
          absl::Uint128High64(stream.counter())};
}

uint64_t ReserveForEachSample(const Draw& /*draw*/, const Tensor& output) {
  return output.size() * kBlocksPerSample;
}

void AddRandomOp(OpTable& ops, std::string name, std::string_view inputs, Sampler sampler,
                 DTypeAttr dtype, Reservation reservation) {
  const StreamInputs source = FindStreamInputs(inputs);
  const bool stateful = source.count == 0;
  const KernelFactory factory = [=](NodeInfo& node) -> absl::StatusOr<Kernel> {
    return [=, seeds = NodeSeeds(node),
            output = node.Get(dtype.name, dtype.fallback)](KernelContext& context) {
      MUSTER_ASSIGN_OR_RETURN(const Philox stream, OpenStream(context, source, seeds));
      const Draw draw{context, stream, output, stateful, source.first, source.count};
      MUSTER_ASSIGN_OR_RETURN(Tensor samples, sampler(draw));
      if (stateful) seeds.Reserve(RunOf(context), reservation(draw, samples));
      return SetResult(context, std::move(samples));
    };
  };
  OpTraits traits = {.effect = stateful ? OpEffect::kRandom : OpEffect::kPure,
                     .duration = OpDuration::kBrief};
  if (inputs.starts_with("shape")) traits.shape_inputs = {0};
  if (inputs.starts_with("logits, num_samples")) traits.shape_inputs = {1};
  traits.expands = !traits.shape_inputs.empty();
  ops.Add(std::move(name), Concat(inputs, " -> output"), factory, traits);
}

void AddStreamOps(OpTable& ops) {
  ops.Add("StatelessRandomGetKeyCounter", "seed -> key, counter", GetKeyCounter);
  ops.Add("StatelessRandomGetKeyCounterAlg", "seed -> key, counter, alg", GetKeyCounter);
  ops.Add("StatelessRandomGetAlg", "-> alg", GetAlgorithm);
  ops.Add("RngReadAndSkip", "resource, alg, delta -> value", ReadAndSkip, OpEffect::kStateful);
}

}  // namespace muster::internal
