#include "muster/builder/support/reductions.h"

#include <limits>

#include "muster/builder/build.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/internal/shapes.h"
#include "muster/builder/math.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

constexpr std::string_view kSum = "federated_sum";
constexpr std::string_view kMean = "federated_mean";
constexpr std::string_view kWeightedMean = "federated_weighted_mean";
constexpr std::string_view kMin = "federated_min";
constexpr std::string_view kMax = "federated_max";

// The greatest finite value of a real dtype, or the least.
Expr Extreme(DType dtype, bool greatest) {
  const uint16_t sign = greatest ? 0 : 0x8000;
  Tensor extreme;
  MUSTER_RETURN_IF_ERROR(Dispatch(kReals, dtype, [&]<typename T>() {
    if constexpr (kIsNarrowFloat<T>) {
      const uint16_t magnitude = std::is_same_v<T, Float16> ? 0x7BFF : 0x7F7F;
      extreme = Tensor::Scalar(std::bit_cast<T>(static_cast<uint16_t>(sign | magnitude)));
    } else {
      using Limits = std::numeric_limits<T>;
      extreme = Tensor::Scalar(greatest ? Limits::max() : Limits::lowest());
    }
  }));
  return Constant(extreme);
}

// What tells one reduction from another.
struct Rule {
  Type state;
  std::function<Expr(DType)> start = [](DType dtype) { return Constant(0, dtype); };
  std::function<Expr(const Expr&)> term = [](const Expr& member) { return member; };
  Expr (*combine)(const Expr&, const Expr&) = [](const Expr& a, const Expr& b) { return a + b; };
  Body report = [](const Expr& state) { return state; };
};

Expr DivideByWeight(const Expr& total, const Expr& weight) {
  return MapLeaves(total, [&](const Expr& leaf) { return leaf / Cast(weight, leaf.dtype()); });
}

Rule WeightedMeanRule(const Type& member) {
  // Whole weights are added up in int64, so that many narrow ones do not wrap around.
  const DType given = member.elements()[1].dtype();
  const DType total = IsInteger(given) ? DType::kInt64 : given;
  const auto term = [total](const Expr& pair) {
    const Expr weighted =
        MapLeaves(pair[0], [&](const Expr& leaf) { return leaf * Cast(pair[1], leaf.dtype()); });
    return MakeTuple({weighted, Cast(pair[1], total)});
  };
  return {.state = Type::Tuple({member.elements()[0], Type::Tensor(total)}),
          .term = term,
          .report = DivideByWeight};
}

Rule RuleOf(std::string_view uri, const Type& member) {
  if (uri == kSum) return {.state = member};
  if (uri == kWeightedMean) return WeightedMeanRule(member);
  if (uri == kMean) {
    return {.state = Type::Tuple({member, Type::Tensor(DType::kInt64)}),
            .term = [](const Expr& value) { return MakeTuple({value, int64_t{1}}); },
            .report = DivideByWeight};
  }
  const bool minimum = uri == kMin;
  return {.state = member,
          .start = [minimum](DType dtype) { return Extreme(dtype, /*greatest=*/minimum); },
          .combine = minimum ? Minimum : Maximum};
}

}  // namespace

bool IsReduction(std::string_view uri) {
  return uri == kSum || uri == kMean || uri == kWeightedMean || uri == kMin || uri == kMax;
}

absl::Status CheckReducible(std::string_view op, std::string_view uri, const Type& member) {
  if (!IsReduction(uri)) return InvalidArgument(Quote(uri), " is not a sum, mean, min or max");
  if (uri == kWeightedMean) {
    if (!member.is_tuple() || member.elements().size() != 2) {
      return InvalidArgument(op, ": expected a value and a weight, not ", member);
    }
    const Type& weight = member.elements()[1];
    if (!weight.is_tensor() || !kRealDType.contains(weight.dtype()) ||
        weight.shape() != PartialShape()) {
      return InvalidArgument(op, ": cannot weigh ", member.elements()[0], " by ", weight,
                             ": the weight must be a real scalar");
    }
    return CheckReducible(op, kMean, member.elements()[0]);
  }
  const DTypeClass& ordered_or_summed = uri == kSum ? kNumericDType : kRealDType;
  return CheckKnownLeaves(op, member, uri == kMean ? kInexactDType : ordered_or_summed);
}

absl::StatusOr<Reduction> MakeReduction(std::string_view uri, const Type& member) {
  MUSTER_RETURN_IF_ERROR(CheckReducible(uri, uri, member));
  const Rule rule = RuleOf(uri, member);
  MUSTER_ASSIGN_OR_RETURN(Computation zero, Build([&] { return Filled(rule.state, rule.start); }));
  MUSTER_ASSIGN_OR_RETURN(
      Computation accumulate,
      Build(Type::Tuple({rule.state, member}), [&](const Expr& state, const Expr& value) {
        return rule.combine(state, rule.term(value));
      }));
  MUSTER_ASSIGN_OR_RETURN(Computation merge,
                          Build(Type::Tuple({rule.state, rule.state}), rule.combine));
  MUSTER_ASSIGN_OR_RETURN(Computation report, Build(rule.state, rule.report));
  return Reduction{std::move(zero), std::move(accumulate), std::move(merge), std::move(report)};
}

}  // namespace muster::internal
