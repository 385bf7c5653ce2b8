// The negative log-likelihood loss, with weights for the classes and a label that is ignored.

#include <string>
#include <utility>
#include <vector>

#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/torch/torch_ops.h"

namespace muster::internal {
namespace {

enum Input : uint8_t { kLogProbabilities, kLabels, kWeights, kTotalWeight, kGradient };
enum class Reduction : uint8_t { kNone, kMean, kSum };

struct Options {
  Reduction reduction;
  int64_t ignored_label;
};

absl::Status CheckInputs(const KernelContext& context, Options options) {
  const Tensor& x = context.input(kLogProbabilities);
  const Tensor& labels = context.input(kLabels);
  MUSTER_RETURN_IF_ERROR(ExpectRank(x, 2, "the log-probabilities"));
  MUSTER_RETURN_IF_ERROR(ExpectDType(labels, DType::kInt64, "the labels"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(labels, {x.dim(0)}, "the labels"));
  if (context.input(kWeights).size() > 0) {
    MUSTER_RETURN_IF_ERROR(ExpectShape(context.input(kWeights), {x.dim(1)}, "the weights"));
  }
  for (const int64_t label : labels.values<int64_t>()) {
    if (label != options.ignored_label && (label < 0 || label >= x.dim(1))) {
      return InvalidArgument("the label ", label, " is outside the range [0, ", x.dim(1), ")");
    }
  }
  return absl::OkStatus();
}

// Calls visit(row, offset of its label's element, weight) for each row that is not ignored.
template <typename T, typename Visit>
void ForEachLabel(const KernelContext& context, Options options, Visit visit) {
  const std::span<const int64_t> labels = context.input(kLabels).values<int64_t>();
  const std::span<const T> weights = context.input(kWeights).values<T>();
  const int64_t classes = context.input(kLogProbabilities).dim(1);
  for (int64_t row = 0; row < std::ssize(labels); ++row) {
    if (labels[row] == options.ignored_label) continue;
    visit(row, row * classes + labels[row], weights.empty() ? T(1) : weights[labels[row]]);
  }
}

Shape ShapeOfLoss(const KernelContext& context, Options options) {
  return options.reduction == Reduction::kNone ? context.input(kLabels).shape() : Shape();
}

absl::Status NllLoss(KernelContext& context, Options options) {
  MUSTER_RETURN_IF_ERROR(CheckInputs(context, options));
  const Tensor& x = context.input(kLogProbabilities);
  MUSTER_ASSIGN_OR_RETURN(Tensor loss, Tensor::Zeros(x.dtype(), ShapeOfLoss(context, options)));
  return Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
    T* const out = loss.mutable_data<T>();
    double sum = 0;
    double total_weight = 0;
    ForEachLabel<T>(context, options, [&](int64_t row, int64_t offset, T weight) {
      const T term = -x.data<T>()[offset] * weight;
      if (options.reduction == Reduction::kNone) out[row] = term;
      sum += term;
      total_weight += weight;
    });
    if (options.reduction == Reduction::kSum) *out = static_cast<T>(sum);
    if (options.reduction == Reduction::kMean) *out = static_cast<T>(sum / total_weight);
    context.SetOutput(0, std::move(loss));
    context.SetOutput(1, Tensor::Scalar(static_cast<T>(total_weight)));
  });
}

absl::Status NllLossGrad(KernelContext& context, Options options) {
  MUSTER_RETURN_IF_ERROR(CheckInputs(context, options));
  const Tensor& x = context.input(kLogProbabilities);
  const Tensor& dloss = context.input(kGradient);
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(kTotalWeight), 0, "the total weight"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(dloss, ShapeOfLoss(context, options), "the gradient"));
  MUSTER_ASSIGN_OR_RETURN(Tensor dx, Tensor::Zeros(x.dtype(), x.shape()));
  return Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
    const T divisor =
        options.reduction == Reduction::kMean ? context.input(kTotalWeight).scalar<T>() : 1;
    ForEachLabel<T>(context, options, [&](int64_t row, int64_t offset, T weight) {
      const T gradient = dloss.data<T>()[options.reduction == Reduction::kNone ? row : 0];
      dx.mutable_data<T>()[offset] = -(gradient / divisor) * weight;
    });
    context.SetOutput(0, std::move(dx));
  });
}

absl::StatusOr<Reduction> ReadReduction(NodeInfo& node) {
  const auto name = node.Get<std::string>("reduction");
  if (name == "none") return Reduction::kNone;
  if (name == "mean") return Reduction::kMean;
  if (name == "sum") return Reduction::kSum;
  return InvalidArgument("the reduction must be none, mean or sum, but is ", Quote(name));
}

template <auto kKernel>
absl::StatusOr<Kernel> MakeNllLoss(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const Reduction reduction, ReadReduction(node));
  const Options options = {reduction, node.Get<int64_t>("ignored_label")};
  std::vector<int> floats = AllInputs(node);
  std::erase(floats, kLabels);
  return Widening(
      Arithmetic::kFloats, std::move(floats),
      [options](KernelContext& context) { return kKernel(context, options); }, node.num_outputs());
}

}  // namespace

void AddTorchNllLossOps(OpTable& ops) {
  ops.Add("TorchNllLoss", "log_probabilities, labels, weights -> loss, total_weight",
          MakeNllLoss<NllLoss>);
  ops.Add("TorchNllLossGrad",
          "log_probabilities, labels, weights, total_weight, gradient -> output",
          MakeNllLoss<NllLossGrad>);
}

}  // namespace muster::internal
