// The loss of connectionist temporal classification (Graves et al., 2006), as PyTorch has it.
// TensorFlow's op differs: it takes logits and sparse labels, and its last class is the blank.

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/torch/torch_ops.h"

namespace muster::internal {
namespace {

enum Input : uint8_t { kLogProbabilities, kTargets, kInputLengths, kTargetLengths };

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

double LogOfSum(double a, double b) {
  if (a < b) std::swap(a, b);
  return b == kImpossible ? a : a + std::log1p(std::exp(b - a));
}

// One step of the recursion over paths. A path stays in its state, takes the next one, or skips a
// blank between two labels that differ. `states` has a blank around each label.
void Advance(std::span<const int64_t> states, const double* before, double* after) {
  for (size_t s = 0; s < states.size(); ++s) {
    double sum = before[s];
    if (s >= 1) sum = LogOfSum(sum, before[s - 1]);
    if (s >= 2 && states[s] != states[s - 2]) sum = LogOfSum(sum, before[s - 2]);
    after[s] = sum;
  }
}

// The paths through one sequence, whose steps lie `stride` apart. All numbers are logarithms.
template <typename T>
struct Paths {
  // Row t has the probability of the paths that are in each state after t steps.
  absl::StatusOr<Tensor> Forward(const KernelContext& context) const {
    const int64_t count = std::ssize(states);
    MUSTER_ASSIGN_OR_RETURN(Tensor table, Tensor::Allocate(DType::kFloat64, {length + 1, count}));
    auto* row = table.mutable_data<double>();
    std::fill_n(row, count, kImpossible);
    row[0] = 0;
    for (int64_t t = 0; t < length; ++t) {
      MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
      Advance(states, row, row + count);
      row += count;
      for (int64_t s = 0; s < count; ++s) row[s] += x[t * stride + states[s]];
    }
    return table;
  }

  double Likelihood(const Tensor& forward) const {
    const std::span<const double> all = forward.values<double>();
    return states.size() == 1 ? all.back() : LogOfSum(all.back(), all[all.size() - 2]);
  }

  // PyTorch's gradient: the probability of each class, less the share of the paths through it. The
  // first term is no part of the true one, and cancels in the gradient of log_softmax.
  absl::Status Gradient(const KernelContext& context, const Tensor& forward, T* dx) const {
    const int64_t count = std::ssize(states);
    const double likelihood = Likelihood(forward);
    // The paths to the end are those from the start of the reversed sequence.
    const std::vector<int64_t> reversed(states.rbegin(), states.rend());
    std::vector<double> later(count, kImpossible);
    std::vector<double> remaining(count);
    std::vector<double> through(classes);
    later[0] = 0;
    for (int64_t t = length - 1; t >= 0; --t) {
      MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
      Advance(reversed, later.data(), remaining.data());
      std::ranges::fill(through, kImpossible);
      for (int64_t r = 0; r < count; ++r) {
        const double so_far = forward.data<double>()[(t + 1) * count + count - 1 - r];
        through[reversed[r]] = LogOfSum(through[reversed[r]], so_far + remaining[r]);
        later[r] = remaining[r] + x[t * stride + reversed[r]];
      }
      for (int64_t c = 0; c < classes; ++c) {
        dx[t * stride + c] =
            static_cast<T>(std::exp(x[t * stride + c]) - std::exp(through[c] - likelihood));
      }
    }
    return absl::OkStatus();
  }

  const T* x;
  int64_t length;
  int64_t stride;
  int64_t classes;
  std::vector<int64_t> states;
};

absl::Status CheckShapes(const KernelContext& context, int64_t blank) {
  const Tensor& x = context.input(kLogProbabilities);
  const Tensor& targets = context.input(kTargets);
  MUSTER_RETURN_IF_ERROR(ExpectRank(x, 3, "the log-probabilities"));
  if (blank < 0 || blank >= x.dim(2)) {
    return InvalidArgument("the blank ", blank, " is outside the range [0, ", x.dim(2), ")");
  }
  for (const Input i : {kTargets, kInputLengths, kTargetLengths}) {
    MUSTER_RETURN_IF_ERROR(ExpectDType(context.input(i), DType::kInt64, "each target and length"));
  }
  MUSTER_RETURN_IF_ERROR(ExpectShape(context.input(kInputLengths), {x.dim(1)}, "input_lengths"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(context.input(kTargetLengths), {x.dim(1)}, "target_lengths"));
  if (targets.rank() == 1 || (targets.rank() == 2 && targets.dim(0) == x.dim(1))) {
    return absl::OkStatus();
  }
  return InvalidArgument("the targets must be one vector, or a row for each of ", x.dim(1),
                         " sequences, but have shape ", targets.shape());
}

absl::StatusOr<std::vector<int64_t>> StatesOf(std::span<const int64_t> labels, int64_t count,
                                              int64_t blank, int64_t classes) {
  if (count < 0 || count > std::ssize(labels)) {
    return InvalidArgument("a target cannot have length ", count, ", with ", labels.size(),
                           " labels given");
  }
  std::vector<int64_t> states = {blank};
  for (const int64_t label : labels.first(count)) {
    if (label < 0 || label >= classes) {
      return InvalidArgument("the label ", label, " is outside the range [0, ", classes, ")");
    }
    states.insert(states.end(), {label, blank});
  }
  return states;
}

template <typename T>
absl::Status CtcLoss(KernelContext& context, int64_t blank) {
  MUSTER_RETURN_IF_ERROR(CheckShapes(context, blank));
  const Tensor& x = context.input(kLogProbabilities);
  const Tensor& targets = context.input(kTargets);
  const int64_t batch = x.dim(1);
  const int64_t classes = x.dim(2);
  MUSTER_ASSIGN_OR_RETURN(Tensor loss, Tensor::Allocate(x.dtype(), {batch}));
  MUSTER_ASSIGN_OR_RETURN(Tensor dx, Tensor::Zeros(x.dtype(), x.shape()));
  std::span<const int64_t> unread = targets.values<int64_t>();
  for (int64_t i = 0; i < batch; ++i) {
    const int64_t length = context.input(kInputLengths).data<int64_t>()[i];
    const int64_t count = context.input(kTargetLengths).data<int64_t>()[i];
    if (length < 0 || length > x.dim(0)) {
      return InvalidArgument("an input cannot have length ", length, ", with ", x.dim(0), " steps");
    }
    const bool padded = targets.rank() == 2;
    Paths<T> paths = {x.data<T>() + i * classes, length, batch * classes, classes};
    MUSTER_ASSIGN_OR_RETURN(paths.states, StatesOf(padded ? unread.first(targets.dim(1)) : unread,
                                                   count, blank, classes));
    unread = unread.subspan(padded ? targets.dim(1) : count);
    MUSTER_ASSIGN_OR_RETURN(const Tensor forward, paths.Forward(context));
    loss.mutable_data<T>()[i] = static_cast<T>(-paths.Likelihood(forward));
    if (!context.wants_output(1) || length == 0) continue;
    MUSTER_RETURN_IF_ERROR(paths.Gradient(context, forward, dx.mutable_data<T>() + i * classes));
  }
  context.SetOutput(0, std::move(loss));
  context.SetOutput(1, std::move(dx));
  return absl::OkStatus();
}

Kernel MakeCtcLoss(NodeInfo& node) {
  const auto kernel = [blank = node.Get<int64_t>("blank")](KernelContext& context) {
    return Dispatch(kWideFloats, context.input(kLogProbabilities).dtype(),
                    [&]<typename T>() { return CtcLoss<T>(context, blank); });
  };
  return Widening(Arithmetic::kFloats, {kLogProbabilities}, kernel, 2);
}

}  // namespace

void AddTorchCtcOps(OpTable& ops) {
  ops.Add("TorchCtcLoss",
          "log_probabilities, targets, input_lengths, target_lengths -> loss, gradient",
          MakeCtcLoss);
}

}  // namespace muster::internal
