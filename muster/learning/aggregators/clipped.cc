#include "muster/base/status.h"
#include "muster/builder/math.h"
#include "muster/learning/aggregators.h"
#include "muster/learning/aggregators/stage.h"
#include "muster/learning/aggregators/updates.h"

namespace muster {
namespace {

// Its state at the server is the bound.
class Clipped final : public internal::UpdateStage {
 public:
  explicit Clipped(const ClippingOptions& options) : options_(options) {}

 private:
  std::string Name() const override {
    if (!options_.quantile) return Concat("clipped:", options_.norm);
    return Concat("adaptive-clipped:", *options_.quantile, ":", options_.norm, ":", options_.rate);
  }

  absl::Status CheckOwn(const AlgorithmTraits& algorithm) const override {
    return internal::CheckSeesAll("clipping", algorithm);
  }

  Expr OwnServerState() const override { return Constant(options_.norm, DType::kFloat64); }

  Changed Change(const Expr& update, const Expr& bound, const Expr& /*state*/) const override {
    const Expr norm = internal::EuclideanNorm(update);
    const Expr factor = bound / Maximum(norm, bound);
    return {
        .update = MapLeaves(
            update, [&](const Expr& tensor) { return tensor * Cast(factor, tensor.dtype()); }),
        .sum = Tuple({{"clients", int64_t{1}}, {"clipped", Cast(norm > bound, DType::kInt64)}})};
  }

  Outcome Conclude(const Expr& sum, const Expr& bound) const override {
    const Expr counts = Cast(sum, DType::kFloat64);
    const Expr clipped = counts["clipped"] / counts["clients"];
    return {.state = options_.quantile ? internal::AdaptedBound(bound, 1 - clipped,
                                                                *options_.quantile, options_.rate)
                                       : bound,
            .figures = Tuple({{"clip", bound}, {"clipped_share", clipped}})};
  }

  ClippingOptions options_;
};

}  // namespace

absl::StatusOr<SharedAggregator> MakeClipped(const ClippingOptions& options,
                                             SharedAggregator inner) {
  if (!(options.norm >= 1e-30 && options.norm <= 1e30)) {
    return InvalidArgument("the norm to clip to must be from 1e-30 to 1e+30, not ", options.norm);
  }
  if (options.quantile && !(*options.quantile >= 0 && *options.quantile <= 1)) {
    return InvalidArgument("the quantile must be from 0 to 1, not ", *options.quantile);
  }
  if (!(options.rate > 0 && options.rate <= 10)) {
    return InvalidArgument("the bound's rate must be above 0 and at most 10, not ", options.rate);
  }
  return internal::UpdateStage::Around(std::make_shared<Clipped>(options), std::move(inner));
}

}  // namespace muster
