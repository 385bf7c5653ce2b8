#include <utility>
#include <vector>

#include "muster/kernels/nn/channels.h"
#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/products/overwritten.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

struct BatchNormOptions {
  bool channels_first;
  bool training;
  float epsilon;
  float average_factor;
};

absl::StatusOr<BatchNormOptions> ReadOptions(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const bool channels_first, ReadChannelsFirst(node));
  return BatchNormOptions{channels_first, node.Get("is_training", true), node.Get("epsilon", 1e-4F),
                          node.Get("exponential_avg_factor", 1.0F)};
}

// Checks the images in input 0, and that the inputs from `first` to `last` describe their channels.
absl::StatusOr<Channels> CheckInputs(const KernelContext& context, const BatchNormOptions& options,
                                     int first, int last) {
  const Tensor& x = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectDType(x, DType::kFloat32, "x"));
  if (x.rank() != 4 && x.rank() != 5) {
    return InvalidArgument("x must have rank 4 or 5, but has shape ", x.shape());
  }
  const Channels channels(x.shape(), options.channels_first);
  for (int i = first; i <= last; ++i) {
    constexpr std::string_view kWhat = "each scale, offset and statistic";
    MUSTER_RETURN_IF_ERROR(ExpectDType(context.input(i), DType::kFloat32, kWhat));
    MUSTER_RETURN_IF_ERROR(ExpectOneForEachChannel(context.input(i), channels.count, kWhat));
  }
  return channels;
}

float ElementsOfEachChannel(const Channels& channels) {
  return static_cast<float>(channels.outer * channels.inner);
}

// With no elements, both are NaN.
void MeasureChannels(const Channels& channels, const float* x, Tensor& mean, Tensor& variance) {
  const float share = 1 / ElementsOfEachChannel(channels);
  channels.Sum(mean.mutable_data<float>(), [x](int64_t i, int64_t /*channel*/) { return x[i]; });
  for (float& value : mean.mutable_values<float>()) value *= share;
  channels.Sum(variance.mutable_data<float>(), [x, m = mean.data<float>()](int64_t i, int64_t c) {
    return (x[i] - m[c]) * (x[i] - m[c]);
  });
  for (float& value : variance.mutable_values<float>()) value *= share;
}

// The running average after one more batch. With a factor of 1, `before` is not read.
Tensor MoveAverage(const Tensor& before, const Tensor& batch, float correction, float factor) {
  Tensor after = Tensor::Like(batch);
  for (int64_t c = 0; c < batch.size(); ++c) {
    const float kept = factor == 1 ? 0 : (1 - factor) * before.data<float>()[c];
    after.mutable_data<float>()[c] = kept + factor * correction * batch.data<float>()[c];
  }
  return after;
}

absl::Status BatchNorm(KernelContext& context, const BatchNormOptions& options) {
  const bool reads_averages = !options.training || options.average_factor != 1;
  MUSTER_ASSIGN_OR_RETURN(const Channels channels,
                          CheckInputs(context, options, 1, reads_averages ? 4 : 2));
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(3), 1, "the mean"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(4), 1, "the variance"));
  const Tensor& scale = context.input(1);
  Overwritten x(context.TakeInput(0));
  // TensorFlow gives NaN for the statistics of no elements, even those that it was given.
  const bool measures = options.training || x.input().size() == 0;
  Tensor mean = measures ? Tensor::Like(scale) : context.input(3);
  Tensor variance = measures ? Tensor::Like(scale) : context.input(4);
  if (measures) {
    MeasureChannels(channels, x.input().data<float>(), mean, variance);
    const float count = ElementsOfEachChannel(channels);
    const float bessel = count / std::max(count - 1, 1.0F);
    context.SetOutput(1, MoveAverage(context.input(3), mean, 1, options.average_factor));
    context.SetOutput(2, MoveAverage(context.input(4), variance, bessel, options.average_factor));
  } else {
    context.SetOutput(1, mean);
    context.SetOutput(2, variance);
  }
  Normalize(channels, x.input().data<float>(),
            {mean.data<float>(), variance.data<float>(), options.epsilon}, scale.data<float>(),
            context.input(2).data<float>(), x.output().mutable_data<float>());
  context.SetOutput(3, std::move(mean));
  context.SetOutput(4, std::move(variance));
  context.SetOutput(5, Tensor::Scalar(0.0F));
  return x.MoveTo(context);
}

absl::Status BatchNormGrad(KernelContext& context, const BatchNormOptions& options) {
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(context.input(0), context.input(1)));
  MUSTER_ASSIGN_OR_RETURN(const Channels channels, CheckInputs(context, options, 2, 4));
  const float* const x = context.input(1).data<float>();
  const Tensor& scale = context.input(2);
  const float* const mean = context.input(3).data<float>();
  const Statistics<float> statistics = {mean, context.input(4).data<float>(), options.epsilon};
  Overwritten gradient(context.TakeInput(0));
  const float* const dy = gradient.input().data<float>();

  Tensor scale_gradient = Tensor::Like(scale);
  Tensor offset_gradient = Tensor::Like(scale);
  auto* const dscale = scale_gradient.mutable_data<float>();
  auto* const doffset = offset_gradient.mutable_data<float>();
  channels.Sum(doffset, [dy](int64_t i, int64_t /*channel*/) { return dy[i]; });
  channels.Sum(dscale, [=](int64_t i, int64_t c) { return dy[i] * (x[i] - mean[c]); });

  // In training, the statistics depend on x too: dx = factor * (dy - shift - slope * (x - mean)).
  std::vector<float> coefficients(3 * channels.count);
  float* const factor = coefficients.data();
  float* const shift = factor + channels.count;
  float* const slope = shift + channels.count;
  const float share = 1 / ElementsOfEachChannel(channels);
  for (int64_t c = 0; c < channels.count && channels.outer > 0; ++c) {
    const float inverse = statistics.InverseDeviation(c);
    dscale[c] *= inverse;
    factor[c] = scale.data<float>()[c] * inverse;
    shift[c] = doffset[c] * share;
    slope[c] = dscale[c] * inverse * share;
  }
  auto* const dx = gradient.output().mutable_data<float>();
  if (options.training) {
    channels.Map(dx, [=](int64_t i, int64_t c) {
      return factor[c] * (dy[i] - shift[c] - slope[c] * (x[i] - mean[c]));
    });
  } else {
    channels.Map(dx, [=](int64_t i, int64_t c) { return factor[c] * dy[i]; });
  }
  context.SetOutput(1, std::move(scale_gradient));
  context.SetOutput(2, std::move(offset_gradient));
  for (const int unused : {3, 4}) context.SetOutput(unused, Tensor::Vector<float>({}));
  return gradient.MoveTo(context);
}

KernelFactory WithOptions(absl::Status (*run)(KernelContext&, const BatchNormOptions&),
                          std::vector<int> images) {
  return [run, images = std::move(images)](NodeInfo& node) -> absl::StatusOr<Kernel> {
    MUSTER_ASSIGN_OR_RETURN(const BatchNormOptions options, ReadOptions(node));
    return Widening(Arithmetic::kFloats, images,
                    [run, options](KernelContext& context) { return run(context, options); });
  };
}

}  // namespace

void AddBatchNormOps(OpTable& ops) {
  ops.Add("FusedBatchNormV3",
          "x, scale, offset, mean, variance -> y, batch_mean, batch_variance, reserve_space_1, "
          "reserve_space_2, reserve_space_3",
          WithOptions(BatchNorm, {0}));
  ops.Add("FusedBatchNormGradV3",
          "y_backprop, x, scale, reserve_space_1, reserve_space_2, reserve_space_3 -> x_backprop, "
          "scale_backprop, offset_backprop, reserve_space_4, reserve_space_5",
          WithOptions(BatchNormGrad, {0, 1}));
}

}  // namespace muster::internal
