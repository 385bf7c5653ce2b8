// Batch, group, instance and layer normalisation are one op on [samples, positions, channels]. Each
// group of channels of each sample has a mean and a variance of its own, over all positions.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/nn/channels.h"
#include "muster/kernels/products/overwritten.h"
#include "muster/kernels/products/product.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/torch/torch_ops.h"

namespace muster::internal {
namespace {

constexpr int64_t kMostTiles = 16;

struct Sizes {
  static absl::StatusOr<Sizes> Of(const Tensor& x, const Tensor& scale, int64_t groups) {
    MUSTER_RETURN_IF_ERROR(ExpectRank(x, 3, "x"));
    MUSTER_RETURN_IF_ERROR(ExpectOneForEachChannel(scale, x.dim(2), "the scale"));
    if (groups < 1 || x.dim(2) % groups != 0) {
      return InvalidArgument("cannot divide ", x.dim(2), " channels into ", groups, " groups");
    }
    return Sizes{x.dim(0), x.dim(1), x.dim(2), groups};
  }

  int64_t sample_size() const { return positions * channels; }
  int64_t tiles() const { return sample_size() == 0 ? 0 : std::min(samples, kMostTiles); }

  // Calls run(tile, first sample, end sample).
  absl::Status ForEachShare(const KernelContext& context,
                            absl::FunctionRef<void(int64_t, int64_t, int64_t)> run) const {
    const double operations = kOperationsOfElement * static_cast<double>(samples * sample_size());
    return ForEachTile(RunOf(context), tiles(), operations, [&](int64_t tile) {
      run(tile, tile * samples / tiles(), (tile + 1) * samples / tiles());
    });
  }

  int64_t samples;
  int64_t positions;
  int64_t channels;
  int64_t groups;
};

// Sums and maps over one sample. A term or value is a function of an element's offset and channel.
template <typename T>
class SampleLoops {
 public:
  explicit SampleLoops(Sizes sizes) : sizes_(sizes), block_(sizes.channels) {}

  // Adds positions in blocks, so that rounding errors do not grow with the size of an image.
  template <typename Term>
  void SumByChannel(T* sums, Term term) {
    constexpr int64_t kBlock = 128;
    const int64_t channels = sizes_.channels;
    for (int64_t first = 0; first < sizes_.positions; first += kBlock) {
      T* const block = first == 0 ? sums : block_.data();
      MUSTER_INDEPENDENT_ITERATIONS
      for (int64_t c = 0; c < channels; ++c) block[c] = term(first * channels + c, c);
      for (int64_t p = first + 1; p < std::min(first + kBlock, sizes_.positions); ++p) {
        MUSTER_INDEPENDENT_ITERATIONS
        for (int64_t c = 0; c < channels; ++c) block[c] += term(p * channels + c, c);
      }
      if (first == 0) continue;
      for (int64_t c = 0; c < channels; ++c) sums[c] += block[c];
    }
  }

  // From a sum over the positions of each channel, the mean over each group's elements.
  template <typename ChannelSum>
  void MeanByGroup(T* means, ChannelSum sum) const {
    const int64_t width = sizes_.channels / sizes_.groups;
    const auto count = static_cast<T>(width * sizes_.positions);
    for (int64_t g = 0; g < sizes_.groups; ++g) {
      means[g] = Channels::SumOf<T>(width, [&](int64_t k) { return sum(g * width + k); }) / count;
    }
  }

  // Gives each channel the value of its group.
  void Spread(const T* by_group, T* by_channel) const {
    const int64_t width = sizes_.channels / sizes_.groups;
    for (int64_t g = 0; g < sizes_.groups; ++g) {
      std::fill_n(by_channel + g * width, width, T(by_group[g]));
    }
  }

  template <typename Value>
  void Map(T* out, Value value) const {
    const int64_t channels = sizes_.channels;
    for (int64_t first = 0; first < sizes_.sample_size(); first += channels) {
      MUSTER_INDEPENDENT_ITERATIONS
      for (int64_t c = 0; c < channels; ++c) out[first + c] = value(first + c, c);
    }
  }

 private:
  Sizes sizes_;
  std::vector<T> block_;
};

template <typename T>
struct Forward {
  void Run(int64_t first, int64_t end) const {
    SampleLoops<T> loops(sizes);
    std::vector<T> scratch(3 * sizes.channels);
    T* const sums = scratch.data();
    T* const center = sums + sizes.channels;
    T* const factor = center + sizes.channels;
    const auto sum_of = [sums](int64_t c) { return sums[c]; };
    for (int64_t sample = first; sample < end; ++sample) {
      const T* const in = x + sample * sizes.sample_size();
      const int64_t group = sample * sizes.groups;
      loops.SumByChannel(sums, [in](int64_t i, int64_t /*channel*/) { return in[i]; });
      loops.MeanByGroup(mean + group, sum_of);
      loops.Spread(mean + group, center);
      loops.SumByChannel(
          sums, [=](int64_t i, int64_t c) { return (in[i] - center[c]) * (in[i] - center[c]); });
      loops.MeanByGroup(variance + group, sum_of);
      for (int64_t g = group; g < group + sizes.groups; ++g) {
        inverse_deviation[g] = 1 / std::sqrt(variance[g] + epsilon);
      }
      loops.Spread(inverse_deviation + group, factor);
      loops.Map(y + sample * sizes.sample_size(),
                [in, center, factor, scale = scale, offset = offset](int64_t i, int64_t c) {
                  return (in[i] - center[c]) * factor[c] * scale[c] + offset[c];
                });
    }
  }

  Sizes sizes;
  const T *x, *scale, *offset;
  T epsilon;
  T *y, *mean, *variance, *inverse_deviation;
};

absl::Status NormalizeGroups(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t groups, ReadInteger(context.input(4), "groups"));
  const Tensor& scale = context.input(1);
  const Tensor& offset = context.input(2);
  const Tensor& epsilon = context.input(3);
  MUSTER_ASSIGN_OR_RETURN(const Sizes sizes, Sizes::Of(context.input(0), scale, groups));
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(scale, offset));
  MUSTER_RETURN_IF_ERROR(ExpectRank(epsilon, 0, "epsilon"));
  std::array<Tensor, 3> statistics;
  for (Tensor& statistic : statistics) {
    MUSTER_ASSIGN_OR_RETURN(statistic, Tensor::Zeros(scale.dtype(), {sizes.samples, groups}));
  }
  Overwritten x(context.TakeInput(0));
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, scale.dtype(), [&]<typename T>() {
    const Forward<T> forward = {.sizes = sizes,
                                .x = x.input().data<T>(),
                                .scale = scale.data<T>(),
                                .offset = offset.data<T>(),
                                .epsilon = epsilon.scalar<T>(),
                                .y = x.output().mutable_data<T>(),
                                .mean = statistics[0].mutable_data<T>(),
                                .variance = statistics[1].mutable_data<T>(),
                                .inverse_deviation = statistics[2].mutable_data<T>()};
    return sizes.ForEachShare(context, [&](int64_t /*tile*/, int64_t first, int64_t end) {
      RunVectorized<T>([&] { forward.Run(first, end); });
    });
  }));
  for (int i = 0; i < 3; ++i) context.SetOutput(i + 1, std::move(statistics[i]));
  return x.MoveTo(context);
}

// With z = (x - mean) / deviation and g = scale * dy, dx = (g - mean(g) - z * mean(g * z)) /
// deviation, where the means are over a group.
template <typename T>
struct Backward {
  // Adds these samples' parts to `dscale` and `doffset`.
  void Run(int64_t first, int64_t end, T* dscale, T* doffset) const {
    SampleLoops<T> loops(sizes);
    const int64_t channels = sizes.channels;
    std::vector<T> scratch(4 * channels + sizes.groups);
    T* const center = scratch.data();
    T* const factor = center + channels;
    T* const of_dy = factor + channels;   // A sum by channel, and then a mean by group.
    T* const of_dy_z = of_dy + channels;  // Likewise.
    T* const means = of_dy_z + channels;
    for (int64_t sample = first; sample < end; ++sample) {
      const T* const in = x + sample * sizes.sample_size();
      const T* const gradient = dy + sample * sizes.sample_size();
      loops.Spread(mean + sample * sizes.groups, center);
      loops.Spread(inverse_deviation + sample * sizes.groups, factor);
      const auto z = [=](int64_t i, int64_t c) { return (in[i] - center[c]) * factor[c]; };
      loops.SumByChannel(of_dy, [=](int64_t i, int64_t /*channel*/) { return gradient[i]; });
      loops.SumByChannel(of_dy_z, [=](int64_t i, int64_t c) { return gradient[i] * z(i, c); });
      for (int64_t c = 0; c < channels; ++c) doffset[c] += of_dy[c];
      for (int64_t c = 0; c < channels; ++c) dscale[c] += of_dy_z[c];
      for (T* const sums : {of_dy, of_dy_z}) {
        loops.MeanByGroup(means, [&](int64_t c) { return scale[c] * sums[c]; });
        loops.Spread(means, sums);
      }
      loops.Map(dx + sample * sizes.sample_size(), [=, scale = scale](int64_t i, int64_t c) {
        return (scale[c] * gradient[i] - of_dy[c] - z(i, c) * of_dy_z[c]) * factor[c];
      });
    }
  }

  Sizes sizes;
  const T *dy, *x, *scale, *mean, *inverse_deviation;
  T* dx;
};

template <typename T>
Tensor SumOfRows(const Tensor& matrix, const Tensor& like) {
  Tensor sums = Tensor::Like(like);
  Channels(matrix.shape(), false)
      .Sum(sums.mutable_data<T>(), [x = matrix.data<T>()](int64_t i, int64_t) { return x[i]; });
  return sums;
}

absl::Status NormalizeGrad(KernelContext& context) {
  const Tensor& x = context.input(1);
  const Tensor& scale = context.input(2);
  const Tensor& mean = context.input(3);
  MUSTER_RETURN_IF_ERROR(ExpectRank(mean, 2, "the mean"));
  MUSTER_ASSIGN_OR_RETURN(const Sizes sizes, Sizes::Of(x, scale, mean.dim(1)));
  MUSTER_RETURN_IF_ERROR(ExpectShape(context.input(0), x.shape(), "the gradient"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(mean, {sizes.samples, sizes.groups}, "the mean"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(context.input(4), mean.shape(), "the inverse deviation"));
  const Shape by_tile = {sizes.tiles(), sizes.channels};
  MUSTER_ASSIGN_OR_RETURN(Tensor dscale, Tensor::Zeros(x.dtype(), by_tile));
  MUSTER_ASSIGN_OR_RETURN(Tensor doffset, Tensor::Zeros(x.dtype(), by_tile));
  Overwritten gradient(context.TakeInput(0));
  return Dispatch(kWideFloats, x.dtype(), [&]<typename T>() -> absl::Status {
    const Backward<T> backward = {.sizes = sizes,
                                  .dy = gradient.input().data<T>(),
                                  .x = x.data<T>(),
                                  .scale = scale.data<T>(),
                                  .mean = mean.data<T>(),
                                  .inverse_deviation = context.input(4).data<T>(),
                                  .dx = gradient.output().mutable_data<T>()};
    MUSTER_RETURN_IF_ERROR(
        sizes.ForEachShare(context, [&](int64_t tile, int64_t first, int64_t end) {
          RunVectorized<T>([&] {
            backward.Run(first, end, dscale.mutable_data<T>() + tile * sizes.channels,
                         doffset.mutable_data<T>() + tile * sizes.channels);
          });
        }));
    context.SetOutput(1, SumOfRows<T>(dscale, scale));
    context.SetOutput(2, SumOfRows<T>(doffset, scale));
    return gradient.MoveTo(context);
  });
}

}  // namespace

void AddTorchNormalizationOps(OpTable& ops) {
  ops.Add("TorchNormalize",
          "x, scale, offset, epsilon, groups -> y, mean, variance, inverse_deviation",
          Widening(Arithmetic::kFloats, {0, 1, 2, 3}, NormalizeGroups, 4), {.shape_inputs = {4}});
  ops.Add("TorchNormalizeGrad",
          "gradient, x, scale, mean, inverse_deviation -> x_gradient, scale_gradient, "
          "offset_gradient",
          Widening(Arithmetic::kFloats, {0, 1, 2, 3, 4}, NormalizeGrad, 3));
}

}  // namespace muster::internal
