// Draws of the classes that a sampled softmax or a noise-contrastive loss compares with.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/random/distributions.h"
#include "muster/kernels/random/streams.h"
#include "muster/kernels/sparse/sparse_tensor.h"

namespace muster::internal {
namespace {

absl::Status ExpectTrueClasses(const Tensor& classes, int64_t num_true) {
  if (classes.dtype() == DType::kInt64 && classes.rank() == 2 && classes.dim(1) == num_true)
    return absl::OkStatus();
  return InvalidArgument("true_classes must be int64[?,", num_true, "], but is ",
                         classes.TypeString());
}

// A number below `count`. Words that would favour the low ones are drawn again.
template <typename Bits>
Bits DrawBelow(Bits count, Philox& stream) {
  const auto next = [&] {
    Bits bits = stream.NextWord();
    if constexpr (sizeof(Bits) == 8) bits |= Bits{stream.NextWord()} << 32;
    return bits;
  };
  const Bits least = std::has_single_bit(count) ? 0 : std::numeric_limits<Bits>::max() % count + 1;
  Bits bits = next();
  while (bits < least) bits = next();
  return bits % count;
}

// Walker's alias method: a slot is chosen evenly, and gives its own class or one other.
struct AliasSlot {
  float own_chance = 1;
  int64_t alias = 0;
};

// Vose's construction (1991), which fills each slot that is under its share from one that is over.
std::vector<AliasSlot> MakeAliasSlots(std::span<const float> weights, double total) {
  std::vector<double> shares;
  std::vector<int64_t> under;
  std::vector<int64_t> over;
  for (const float weight : weights) {
    const double share = weight * static_cast<double>(weights.size()) / total;
    (share < 1 ? under : over).push_back(std::ssize(shares));
    shares.push_back(share);
  }
  std::vector<AliasSlot> slots(weights.size());
  while (!under.empty() && !over.empty()) {
    const int64_t filled = under.back();
    const int64_t giver = over.back();
    under.pop_back();
    over.pop_back();
    slots[filled] = {static_cast<float>(shares[filled]), giver};
    shares[giver] -= 1 - shares[filled];
    (shares[giver] < 1 ? under : over).push_back(giver);
  }
  return slots;
}

struct Classes {
  enum class Kind : uint8_t { kUniform, kLogUniform, kWeighted };

  // Spends the stream's words as TensorFlow does.
  int64_t Draw(Philox& stream) const {
    if (kind == Kind::kUniform) return static_cast<int64_t>(DrawBelow<uint64_t>(count, stream));
    const uint32_t word = stream.NextWord();
    if (kind == Kind::kWeighted) {
      const int64_t slot = DrawBelow(static_cast<uint32_t>(count), stream);
      const float unit = static_cast<float>(word & 0x7FFFFF) * 0x1p-23F;
      return unit < slots[slot].own_chance ? slot : slots[slot].alias;
    }
    const auto size = static_cast<double>(count);
    const double place = std::expm1(UnitDouble(word, stream.NextWord()) * std::log1p(size));
    return place < size ? static_cast<int64_t>(place) : count - 1;
  }

  double Chance(int64_t id) const {
    const auto size = static_cast<double>(count);
    if (kind == Kind::kUniform) return 1 / size;
    if (kind == Kind::kLogUniform)
      return std::log1p(1 / (static_cast<double>(id) + 1)) / std::log1p(size);
    if (id < 0 || id >= count) return 0;
    return (totals[id] - (id > 0 ? totals[id - 1] : 0)) / totals.back();
  }

  Kind kind;
  int64_t count;
  std::vector<double> totals;  // The running sums of the weights.
  std::vector<AliasSlot> slots;
};

// Gives how many classes have any weight.
absl::StatusOr<int64_t> ReadWeights(NodeInfo& node, Classes& classes) {
  if (!node.Get<std::string>("vocab_file", "").empty() || node.Get("num_shards", 1) != 1) {
    return Unimplemented(
        "vocab_file and num_shards are not supported; give the weights as unigrams");
  }
  const auto unigrams = node.Get<std::vector<float>>("unigrams", {});
  const int reserved = node.Get("num_reserved_ids", 0);
  if (reserved < 0 || reserved + std::ssize(unigrams) != classes.count) {
    return InvalidArgument(reserved, " reserved ids and ", unigrams.size(),
                           " unigrams do not make ", classes.count);
  }
  const float distortion = node.Get("distortion", 1.0F);
  classes.totals.assign(reserved, 0);
  std::vector<float> weights(reserved);
  double total = 0;
  int64_t possible = 0;
  for (const float unigram : unigrams) {
    const float weight = weights.emplace_back(std::pow(unigram, distortion));
    if (!(weight >= 0) || !std::isfinite(total + weight))
      return InvalidArgument("a class cannot have the weight ", weight);
    possible += total + weight > total ? 1 : 0;
    classes.totals.push_back(total += weight);
  }
  if (possible > 0) classes.slots = MakeAliasSlots(weights, total);
  return possible;
}

struct CandidateSampler {
  // How often each class is expected among the candidates, which took that many draws.
  Tensor ExpectedCounts(const Tensor& ids, int64_t draws) const {
    std::vector<float> counts;
    for (const int64_t id : ids.values<int64_t>()) {
      const double chance = classes.Chance(id);
      const auto n = static_cast<double>(draws);
      counts.push_back(static_cast<float>(
          draws == num_sampled ? chance * n : -std::expm1(n * std::log1p(-chance))));
    }
    return *Tensor::Vector<float>(counts).Reshaped(ids.shape());
  }

  absl::Status operator()(KernelContext& context) const {
    MUSTER_RETURN_IF_ERROR(ExpectTrueClasses(context.input(0), num_true));
    MUSTER_ASSIGN_OR_RETURN(Tensor sampled, Tensor::Allocate(DType::kInt64, {num_sampled}));
    constexpr uint64_t kBlocksPerCandidate = 512;
    Philox stream = seeds.NextStream(RunOf(context), num_sampled * kBlocksPerCandidate);
    absl::flat_hash_set<int64_t> seen;
    int64_t draws = 0;
    for (int64_t count = 0; count < num_sampled; ++draws) {
      MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
      const int64_t id = classes.Draw(stream);
      if (!unique || seen.insert(id).second) sampled.mutable_data<int64_t>()[count++] = id;
    }
    return SetResults(context, {sampled, ExpectedCounts(context.input(0), draws),
                                ExpectedCounts(sampled, draws)});
  }

  Classes classes;
  int64_t num_true;
  int64_t num_sampled;
  bool unique;
  NodeSeeds seeds;
};

KernelFactory Sampling(Classes::Kind kind) {
  return [kind](NodeInfo& node) -> absl::StatusOr<Kernel> {
    CandidateSampler sampler = {{kind, node.Get<int64_t>("range_max")},
                                node.Get<int64_t>("num_true"),
                                node.Get<int64_t>("num_sampled"),
                                node.Get<bool>("unique"),
                                NodeSeeds(node)};
    int64_t possible = sampler.classes.count;
    if (kind == Classes::Kind::kWeighted) {
      MUSTER_ASSIGN_OR_RETURN(possible, ReadWeights(node, sampler.classes));
    }
    if (possible < 1 || sampler.num_sampled < 1 ||
        (sampler.unique && sampler.num_sampled > possible)) {
      return InvalidArgument("cannot draw ", sampler.num_sampled, " candidates from ", possible,
                             " classes");
    }
    return sampler;
  };
}

// Where a candidate is one of an example's true classes, and what to add to its logit there.
absl::Status ComputeAccidentalHits(KernelContext& context, int64_t num_true) {
  const Tensor& classes = context.input(0);
  const Tensor& sampled = context.input(1);
  MUSTER_RETURN_IF_ERROR(ExpectTrueClasses(classes, num_true));
  MUSTER_RETURN_IF_ERROR(ExpectDType(sampled, DType::kInt64, "sampled_candidates"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(sampled, 1, "sampled_candidates"));
  absl::flat_hash_map<int64_t, int64_t> place_of;
  for (int64_t i = 0; i < sampled.size(); ++i) place_of[sampled.data<int64_t>()[i]] = i;
  std::vector<int64_t> examples;
  std::vector<int64_t> places;
  for (int64_t i = 0; i < classes.size(); ++i) {
    const auto found = place_of.find(classes.data<int64_t>()[i]);
    if (found == place_of.end()) continue;
    examples.push_back(i / num_true);
    places.push_back(found->second);
  }
  const std::vector<float> weights(places.size(), std::numeric_limits<float>::lowest());
  return SetResults(context, {MakeIntegers(DType::kInt32, {std::ssize(examples)}, examples),
                              Tensor::Vector<int64_t>(places), Tensor::Vector<float>(weights)});
}

}  // namespace

void AddCandidateOps(OpTable& ops) {
  for (const auto& [name, kind] : {std::pair{"UniformCandidateSampler", Classes::Kind::kUniform},
                                   {"LogUniformCandidateSampler", Classes::Kind::kLogUniform},
                                   {"FixedUnigramCandidateSampler", Classes::Kind::kWeighted}}) {
    ops.Add(name, "true_classes -> sampled_candidates, true_expected_count, sampled_expected_count",
            Sampling(kind), {.effect = OpEffect::kRandom, .expands = true});
  }
  ops.Add("ComputeAccidentalHits", "true_classes, sampled_candidates -> indices, ids, weights",
          WithAttr(ComputeAccidentalHits, "num_true"), {.shape_from_data = true});
}

}  // namespace muster::internal
