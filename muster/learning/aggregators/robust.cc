// Aggregators that compare the updates of the whole cohort, so that a few clients cannot decide the
// result: the median and the trimmed mean (Yin et al., 2018), and Krum (Blanchard et al., 2017).
#include <algorithm>
#include <limits>

#include "muster/base/status.h"
#include "muster/builder/array.h"
#include "muster/builder/control.h"
#include "muster/builder/math.h"
#include "muster/learning/aggregators.h"
#include "muster/learning/aggregators/updates.h"

namespace muster {
namespace {

using internal::Greatest;

constexpr int64_t kMostClients = 1'000'000;

Shape ShapeOfOne(const Expr& stack) { return stack.shape().sizes().AxesFrom(1); }

// A row for each client.
Expr AsMatrix(const Expr& stack) {
  return Reshape(stack, {-1, ShapeOfOne(stack).ElementCount().value_or(0)});
}

bool HasNoElements(const Expr& stack) { return ShapeOfOne(stack).ElementCount() == 0; }

class Robust : public Aggregator {
 public:
  bool gathers() const final { return true; }

  absl::Status Check(const AlgorithmTraits& algorithm) const override {
    return internal::CheckSeesAll(Describe(), algorithm);
  }
};

// The median is the trimmed mean that cuts all that it can.
class TrimmedMean final : public Robust {
 public:
  static constexpr double kMedian = 0.5;

  explicit TrimmedMean(double share) : share_(share) {}

  std::string Describe() const override {
    return share_ == kMedian ? "median" : Concat("trimmed-mean:", share_);
  }

  Result Combine(const ServerInput& server) const override {
    const Expr clients = SizeAlong(server.weight, 0);
    // The small term keeps a product such as 0.29 * 100 from falling just short of 29.
    const Expr wanted = Cast(Floor(share_ * Cast(clients, DType::kFloat64) + 1e-9), DType::kInt32);
    const Expr cut = Minimum(wanted, FloorDivide(clients - 1, 2));
    const Expr middle = Range(cut, clients - cut);
    return {MapLeaves(server.value, [&](const Expr& stack) {
      if (HasNoElements(stack)) return Zeros(Type::Tensor(stack.dtype(), ShapeOfOne(stack)));
      const Expr sorted = Greatest(Transpose(AsMatrix(stack)), clients - cut)["values"];
      return Reshape(Mean(Gather(sorted, middle, 1), {1}), ShapeOfOne(stack));
    })};
  }

 private:
  double share_;
};

// float64[client,client]. Products need no tensor of all the differences, and in float64 they lose
// little to cancellation.
Expr SquaredDistances(const Expr& stacks) {
  std::optional<Expr> products;
  for (const Expr& stack : stacks.elements()) {
    if (HasNoElements(stack)) continue;
    const Expr rows = Cast(AsMatrix(stack), DType::kFloat64);
    const Expr part = MatMul(rows, rows, {.transpose_b = true});
    products = products ? *products + part : part;
  }
  if (!products) return InvalidArgument("Krum needs a model with weights that the clients share");
  const Expr squares =
      RawOp("MatrixDiagPartV3", {*products, 0, Constant(0, DType::kFloat64)},
            {{"T", DType::kFloat64}}, Type::Tensor(DType::kFloat64, {PartialShape::kUnknown}));
  const Expr distances = ExpandDims(squares, 0) + ExpandDims(squares, 1) - 2 * *products;
  // An attacker's float64 update can overflow, and NaN would rank above every score.
  return Where(IsFinite(distances), distances, std::numeric_limits<double>::infinity());
}

class Krum final : public Robust {
 public:
  explicit Krum(const KrumOptions& options) : options_(options) {}

  std::string Describe() const override {
    return Concat("krum:", options_.attackers ? Concat(*options_.attackers) : "auto", ":",
                  options_.selected);
  }

  absl::Status Check(const AlgorithmTraits& algorithm) const override {
    MUSTER_RETURN_IF_ERROR(Robust::Check(algorithm));
    const int64_t attackers = options_.attackers.value_or(0);
    const int64_t needed = std::max(2 * attackers + 3, attackers + options_.selected);
    if (algorithm.cohort >= needed) return absl::OkStatus();
    return InvalidArgument("Krum needs a cohort of ", needed, " to select ", options_.selected,
                           " and withstand ", attackers, " attackers, but it has ",
                           algorithm.cohort);
  }

  // Clients that drop out can leave fewer than Check asks for, so the counts have floors.
  Result Combine(const ServerInput& server) const override {
    const Expr clients = SizeAlong(server.weight, 0);
    const Expr attackers = options_.attackers ? Expr(static_cast<int32_t>(*options_.attackers))
                                              : Maximum(FloorDivide(clients - 3, 2), 0);
    // Each client is also its own nearest neighbour, which adds 0 to its score.
    const Expr neighbours = Minimum(Maximum(clients - attackers - 2, 1) + 1, clients);
    const Expr closeness =
        Sum(Greatest(-SquaredDistances(server.value), neighbours)["values"], {1});
    const Expr count =
        Minimum(static_cast<int32_t>(options_.selected), Maximum(clients - attackers, 1));
    const Expr chosen = Greatest(closeness, count)["indices"];
    return {MapLeaves(server.value,
                      [&](const Expr& stack) { return Mean(Gather(stack, chosen), {0}); })};
  }

 private:
  KrumOptions options_;
};

}  // namespace

SharedAggregator MakeMedian() { return std::make_shared<TrimmedMean>(TrimmedMean::kMedian); }

absl::StatusOr<SharedAggregator> MakeTrimmedMean(double share) {
  if (!(share >= 0 && share < 0.5)) {
    return InvalidArgument("the share to cut from each end must be at least 0 and below 0.5, not ",
                           share);
  }
  return std::make_shared<const TrimmedMean>(share);
}

absl::StatusOr<SharedAggregator> MakeKrum(const KrumOptions& options) {
  if (const int64_t attackers = options.attackers.value_or(0);
      attackers < 0 || attackers > kMostClients) {
    return InvalidArgument("Krum's attackers must be from 0 to ", kMostClients, ", not ",
                           attackers);
  }
  if (options.selected < 1 || options.selected > kMostClients) {
    return InvalidArgument("Krum must select from 1 to ", kMostClients, " updates, not ",
                           options.selected);
  }
  return std::make_shared<const Krum>(options);
}

}  // namespace muster
