#include "muster/gpu/running/agreement.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "muster/base/support/mix.h"
#include "muster/values/support/dispatch.h"

namespace muster::gpu {
namespace {

using internal::RunContext;
using internal::StaticStep;

// No fixed tolerance will do. A gradient that should be zero is all rounding error, which Adam
// then scales up to a whole step, and a ReLU or an argmax near a tie may go either way. So where a
// result differs by more than the precision, we measure how sensitive it is: we run the CPU again
// on arguments that are disturbed by that much, in pairs of opposite directions so that one of each
// pair crosses any tie that is near. The device may differ by a multiple of the largest change.
constexpr int kDisturbedRuns = 6;
constexpr double kMultipleOfChange = 16;

// The CPU takes subnormal floats as zero, and a device may not.
constexpr double kNegligible = 1e-30;

// The relative error that a long chain of roundings may build up.
double ErrorOf(Precision precision) {
  if (precision == Precision::kFloat32) return 0x1p-17;
  return precision == Precision::kTf32 ? 0x1p-10 : 0x1p-7;
}

// A result of a run, and the argument that it replaces, if any. A step changes a weight only
// slightly, so a wrong gradient shows in the change long before it shows in the weight.
struct Outcome {
  template <typename T>
  double ChangeAt(int64_t i) const {
    const double start = before != nullptr ? static_cast<double>(before->data<T>()[i]) : 0;
    return static_cast<double>(after->data<T>()[i]) - (std::isfinite(start) ? start : 0);
  }

  const Tensor* after = nullptr;
  const Tensor* before = nullptr;
};

// Euclidean lengths, over the elements that are finite in the expected outcome.
struct Difference {
  double distance = 0;
  double length = 0;  // Of the expected change, if it is one of floats. Integers must be equal.
};

Difference Compare(const Outcome& expected, const Outcome& given) {
  double squared_distance = 0;
  double squared_length = 0;
  const auto add_up = [&]<typename T>() {
    for (int64_t i = 0; i < expected.after->size(); ++i) {
      const double wanted = expected.ChangeAt<T>(i);
      const double difference = given.ChangeAt<T>(i) - wanted;
      if (!std::isfinite(wanted)) continue;
      squared_distance += difference * difference;
      if (std::is_floating_point_v<T>) squared_length += wanted * wanted;
    }
  };
  // A tensor of any other dtype has only been handed on.
  constexpr auto kComputed = internal::kBools | internal::kIntegers | internal::kWideFloats;
  internal::Dispatch(kComputed, expected.after->dtype(), add_up).IgnoreError();
  if (std::isnan(squared_distance)) return {std::numeric_limits<double>::infinity()};
  return {std::sqrt(squared_distance), std::sqrt(squared_length)};
}

// Moves each float up or down by `error` of its size. Runs 2n and 2n + 1 move it in opposite ways.
template <typename T>
void Disturb(Tensor& tensor, uint64_t argument, int run, double error) {
  if (tensor.dtype() != kDTypeOf<T>) return;
  tensor.MakeUnique();
  uint64_t bits = internal::Mix(argument, run / 2 + 1);
  for (T& x : tensor.mutable_values<T>()) {
    bits = bits * 6364136223846793005U + 1442695040888963407U;  // Knuth's MMIX generator.
    x *= static_cast<T>((bits >> 63) == run % 2U ? 1 + error : 1 - error);
  }
}

absl::StatusOr<std::vector<Tensor>> RunOnCpu(const StaticStep& step, const RunContext& like,
                                             std::span<const Tensor> arguments) {
  RunContext run(like.engine, like.cancel, like.key);
  run.node = like.node;
  run.steps = like.steps;
  return step.Run(run, arguments);
}

}  // namespace

absl::StatusOr<bool> CheckAgainstCpu(const StaticStep& step, std::span<const int> replaced,
                                     const RunContext& run, std::span<const Tensor> arguments,
                                     std::span<const Tensor> device_results, Precision precision) {
  const absl::StatusOr<std::vector<Tensor>> expected = RunOnCpu(step, run, arguments);
  if (!expected.ok()) return false;
  const double error = ErrorOf(precision);
  const auto compare = [&](size_t i, std::span<const Tensor> from, const Tensor& result) {
    const int argument = replaced[i];
    if (argument < 0 || !step.arguments[argument].Matches(result)) {
      return Compare({&(*expected)[i]}, {&result});
    }
    return Compare({&(*expected)[i], &arguments[argument]}, {&result, &from[argument]});
  };
  std::vector<double> distances;
  std::vector<double> allowed;
  for (size_t i = 0; i < expected->size(); ++i) {
    const Difference difference = compare(i, arguments, device_results[i]);
    distances.push_back(difference.distance);
    allowed.push_back(error * difference.length + kNegligible);
  }

  for (int trial = 0;; ++trial) {
    const auto bad = static_cast<size_t>(
        std::ranges::mismatch(distances, allowed, std::less_equal()).in1 - distances.begin());
    if (bad == distances.size()) return true;
    if (trial == kDisturbedRuns) {
      const internal::StaticNode& node = step.nodes[step.results[bad].node];
      return Error(absl::StatusCode::kInternal,
                   "a newly compiled step disagrees with the CPU: ", "its result ", bad,
                   ", from the ", node.op, " node ", Quote(node.name), ", is off by ",
                   distances[bad], ", where its precision explains ", allowed[bad]);
    }
    std::vector<Tensor> disturbed(arguments.begin(), arguments.end());
    for (size_t i = 0; i < disturbed.size(); ++i) {
      Disturb<float>(disturbed[i], i, trial, error);
      Disturb<double>(disturbed[i], i, trial, error);
    }
    const absl::StatusOr<std::vector<Tensor>> changed = RunOnCpu(step, run, disturbed);
    MUSTER_RETURN_IF_ERROR(run.cancel.status());
    for (size_t i = 0; changed.ok() && i < allowed.size(); ++i) {
      const double change = compare(i, disturbed, (*changed)[i]).distance;
      allowed[i] = std::max(allowed[i], kMultipleOfChange * change);
    }
  }
}

}  // namespace muster::gpu
