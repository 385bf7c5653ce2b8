#include "muster/learning/gaussian_privacy.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "muster/base/status.h"
#include "muster/builder/array.h"
#include "muster/builder/math.h"
#include "muster/learning/aggregators.h"
#include "muster/learning/aggregators/updates.h"
#include "muster/privacy/private_sum.h"

namespace muster {
namespace {

constexpr DType kFloat64 = DType::kFloat64;

// Turns each update into integers whose norm is at most PrivateSum::bound, and the noisy mean of
// those back into an update. Its state at the server is the clip.
//
// If the clip adapts, each client also votes on whether its update was within it. The vote is one
// more element of the same bounded vector, so it needs no account of its own.
class BoundedIntegers final : public Aggregator {
 public:
  BoundedIntegers(const PrivacyOptions& options, const PrivacyMechanism::Run& run,
                  const PrivateSum& sum)
      : options_(options), update_(run.update) {
    // A float64 norm of n elements is off by less than n * 2^-53 of itself, and a few more
    // roundings follow it. Beyond that, the integers are rounded towards zero, which never raises a
    // norm.
    const auto elements = static_cast<double>(internal::ElementsIn(update_));
    bound_ = sum.bound() * (1 - (elements + 16) * 0x1p-52);
    // This gives the estimated share a standard deviation of 0.05, as Andrew et al. advise, unless
    // that would add more than 5% to the noise of the update.
    if (options.clip_quantile) {
      vote_ = std::clamp(10 * sum.noise_multiplier() / run.cohort, 0.01, 0.3);
    }
    update_share_ = std::sqrt(1 - vote_ * vote_);
  }

  std::string Describe() const override { return "private"; }

  absl::Status Check(const AlgorithmTraits& algorithm) const override {
    const auto refuse = [&](std::string_view reason) {
      return InvalidArgument("privacy cannot be used with ", Quote(algorithm.name), reason);
    };
    if (algorithm.asynchronous) return refuse(", whose cohorts follow the clients' speeds");
    if (algorithm.sends_more) {
      return refuse(", whose clients send more than an update; the rest would get no noise");
    }
    if (algorithm.has_client_state) {
      return refuse(
          " and local layers or other state at the clients, which the trainer and its "
          "checkpoint would hold without noise");
    }
    return absl::OkStatus();
  }

  Expr ServerState(const Type& /*update*/) const override {
    return Constant(options_.clip, kFloat64);
  }

  Message Send(const ClientInput& client) const override {
    const Expr clip = client.server;
    const Expr norm = internal::EuclideanNorm(client.update);
    // The divisor is no weight's sum, so a weight decides only whether the client counts at all.
    const Expr reach = Where(client.weight > 0, Constant(bound_, kFloat64), 0);
    const Expr scale = reach * update_share_ / Maximum(norm, clip);
    std::vector<Field> sum = {
        {"update", Cast(Cast(client.update, kFloat64) * scale, DType::kInt64)}};
    if (options_.clip_quantile) {
      sum.emplace_back("vote", Cast(Where(norm <= clip, reach, -reach) * vote_, DType::kInt64));
    }
    return {.weight = 1, .sum = Tuple(sum)};
  }

  Result Combine(const ServerInput& server) const override {
    const Expr clip = server.state;
    const DType dtype = update_.elements().empty() ? kFloat64 : update_.elements()[0].dtype();
    Result result{Cast(server.sum["update"] * (clip / update_share_), dtype)};
    if (options_.clip_quantile) {
      const Expr share_within = 0.5 + server.sum["vote"] / (2 * vote_);
      result.state = internal::AdaptedBound(clip, share_within, *options_.clip_quantile,
                                            ClippingOptions().rate);
      result.figures = Tuple({{"clip", clip}});
    }
    return result;
  }

 private:
  PrivacyOptions options_;
  Type update_;
  double bound_ = 0;
  // The parts of the bound that the vote and the update may take. Their squares add up to 1.
  double vote_ = 0;
  double update_share_ = 1;
};

Type InFloat64(const Type& type) {
  if (type.is_tensor()) return Type::Tensor(kFloat64, type.shape());
  std::vector<Type> elements;
  for (const Type& element : type.elements()) elements.push_back(InFloat64(element));
  return Type::Tuple(std::move(elements), type.names());
}

class GaussianRun final : public PrivateRun {
 public:
  GaussianRun(const PrivacyOptions& options, const PrivacyMechanism::Run& run, PrivateSum sum)
      : options_(options), sum_(std::move(sum)), aggregator_(options, run, sum_) {}

  const Aggregator& aggregator() const override { return aggregator_; }
  bool exhausted() const override { return sum_.exhausted(); }

  absl::StatusOr<std::vector<int64_t>> Charge(int64_t round) override {
    if (round != sum_.rounds() + 1) {
      return FailedPrecondition("privacy has seen ", sum_.rounds(), " rounds, so round ", round,
                                " cannot be the next");
    }
    return sum_.Charge();
  }

  Value ledger() const override { return sum_.ledger(); }
  Type ReleasedType(const Type& sum) const override { return InFloat64(sum); }
  absl::StatusOr<Value> Release(Value sum) override { return sum_.Release(sum); }

  Figures Commit() override {
    sum_.Commit();
    Figures figures = {{"epsilon", sum_.epsilon()},
                       {"delta", sum_.delta()},
                       {"noise_multiplier", sum_.noise_multiplier()}};
    if (options_.seed) figures.push_back({"seeded_noise", true});
    return figures;
  }

  Value state() const override { return sum_.state(); }

 private:
  PrivacyOptions options_;
  PrivateSum sum_;
  BoundedIntegers aggregator_;
};

class GaussianPrivacy final : public PrivacyMechanism {
 public:
  explicit GaussianPrivacy(const PrivacyOptions& options) : options_(options) {}

  std::string Describe() const override { return Concat("gaussian(", options_, ")"); }

  absl::StatusOr<std::unique_ptr<PrivateRun>> Start(const Run& run) const override {
    const std::string aggregator = run.aggregator != nullptr ? run.aggregator->Describe() : "mean";
    if (aggregator != "mean" && aggregator != "unweighted-mean") {
      return InvalidArgument("privacy cannot be used with the aggregator ", Quote(aggregator),
                             ": it clips and averages the updates itself, and its guarantee holds "
                             "only for that");
    }
    PrivacyOptions planned = options_;
    if (!planned.rounds && run.planned_rounds)
      planned.rounds = std::max<int64_t>(*run.planned_rounds, 1);
    const int64_t elements = internal::ElementsIn(run.update) + (options_.clip_quantile ? 1 : 0);
    MUSTER_ASSIGN_OR_RETURN(
        PrivateSum sum,
        PrivateSum::Open(planned, {run.clients, run.cohort, elements, run.ledger, run.state}));
    return std::make_unique<GaussianRun>(options_, run, std::move(sum));
  }

 private:
  PrivacyOptions options_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const PrivacyMechanism>> MakeGaussianPrivacy(
    const PrivacyOptions& options) {
  MUSTER_RETURN_IF_ERROR(options.Validate());
  return std::make_shared<const GaussianPrivacy>(options);
}

}  // namespace muster
