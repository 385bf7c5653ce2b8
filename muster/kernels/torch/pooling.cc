#include <algorithm>
#include <cstring>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/products/overwritten.h"
#include "muster/kernels/products/product.h"
#include "muster/kernels/products/scratch.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/torch/pooling_windows.h"
#include "muster/kernels/torch/torch_ops.h"

namespace muster::internal {
namespace {

// The values of one or several channels at one pixel, and a pixel's number for each of them.
template <typename T>
struct OneChannel {
  using Values = T;
  using Pixels = int32_t;
};
struct FourChannels {
  using Values [[gnu::vector_size(16)]] = float;
  using Pixels [[gnu::vector_size(16)]] = int32_t;
};
struct EightChannels {
  using Values [[gnu::vector_size(32)]] = float;
  using Pixels [[gnu::vector_size(32)]] = int32_t;
};

// Calls found(offset in the output, greatest values, their pixels) for each window of the run and
// each group of channels. The last group overlaps the one before it. As in PyTorch, the first of
// equal values wins, and a NaN beats all that come before it.
template <typename Lanes, typename T, typename Found>
void FindGreatestOfRun(const WindowRun run, const T* x, int64_t channels, Found found) {
  using Values = typename Lanes::Values;
  using Pixels = typename Lanes::Pixels;
  constexpr int64_t kWidth = sizeof(Values) / sizeof(T);
  // The processor does not foresee reads that take turns among short rows.
  constexpr int64_t kLookAhead = 1024;
  const std::span<const int32_t> offsets = run.first.offsets;
  for (int64_t group = 0; group < channels; group += kWidth) {
    const int64_t c = std::min(group, channels - kWidth);
    for (int32_t i = 0; i < run.count; ++i) {
      const int32_t first = run.first.first_pixel + i * run.stride;
      const T* const window = x + first * channels + c;
      Values value = Values() - std::numeric_limits<T>::infinity();
      if (!offsets.empty()) std::memcpy(&value, window, sizeof(value));
      Pixels offset{};
      for (size_t tap = 1; tap < offsets.size(); ++tap) {
        Values next;
        std::memcpy(&next, window + offsets[tap] * channels, sizeof(next));
        __builtin_prefetch(window + offsets[tap] * channels + kLookAhead);
        const auto wins = (next > value) | (next != next);  // NOLINT(misc-redundant-expression)
        value = wins ? next : value;
        offset = wins ? Pixels() + offsets[tap] : offset;
      }
      found((run.first_output + i) * channels + c, value, offset + first);
    }
  }
}

template <typename T, typename Found>
void FindGreatest(const WindowRun& run, const T* x, int64_t channels, Found found) {
  if constexpr (std::is_same_v<T, float>) {
    if (channels >= 8) return FindGreatestOfRun<EightChannels>(run, x, channels, found);
    if (channels >= 4) return FindGreatestOfRun<FourChannels>(run, x, channels, found);
  }
  FindGreatestOfRun<OneChannel<T>>(run, x, channels, found);
}

// Calls pool(offset of an input image, offset of an output image) for each image of the batch.
template <typename T, typename Pool>
absl::Status ForEachImage(const KernelContext& context, const PoolingWindows& windows,
                          int64_t batch, Pool pool) {
  if (windows.sides[0].empty()) return absl::OkStatus();
  const int64_t input_size = windows.input_pixels * windows.channels;
  const int64_t output_size = windows.output_pixels * windows.channels;
  const double operations =
      kOperationsOfElement * static_cast<double>(batch * std::max(input_size, output_size));
  return ForEachTile(RunOf(context), batch, operations, [&](int64_t image) {
    RunVectorized<T>([&] { pool(image * input_size, image * output_size); });
  });
}

// The output for the images in input 0 and the spatial sizes in input 1.
absl::StatusOr<Tensor> AllocatePooled(const KernelContext& context) {
  const Tensor& x = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(x, 3, "the images"));
  MUSTER_ASSIGN_OR_RETURN(const Shape sizes, ReadShape(context.input(1), "sizes"));
  Shape shape = sizes.WithLeading(x.dim(0));
  shape.push_back(x.shape().back());
  return Tensor::Allocate(x.dtype(), std::move(shape));
}

template <typename T>
void MaxPoolImage(const PoolingWindows& windows, const CancelToken& cancel, const T* x, T* y) {
  windows.ForEachRun(cancel, [&](const WindowRun& run) {
    FindGreatest(run, x, windows.channels,
                 [y](int64_t at, const auto& value, const auto& /*pixel*/) {
                   std::memcpy(y + at, &value, sizeof(value));
                 });
  });
}

template <typename T>
void FindGreatestPixels(const PoolingWindows& windows, const CancelToken& cancel, const T* x,
                        int64_t* pixels) {
  windows.ForEachRun(cancel, [&](const WindowRun& run) {
    FindGreatestOfRun<OneChannel<T>>(
        run, x, windows.channels,
        [pixels](int64_t at, T /*value*/, int32_t pixel) { pixels[at] = pixel; });
  });
}

absl::Status MaxPool(KernelContext& context, const PoolingOptions& options) {
  const Tensor& x = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(Tensor y, AllocatePooled(context));
  MUSTER_ASSIGN_OR_RETURN(const PoolingWindows windows, options.Place(x.shape(), y.shape()));
  Tensor pixels;
  if (context.wants_output(1)) {
    MUSTER_ASSIGN_OR_RETURN(pixels, Tensor::Allocate(DType::kInt64, y.shape()));
  }
  const CancelToken& cancel = RunOf(context).cancel;
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
    return ForEachImage<T>(context, windows, x.dim(0), [&](int64_t in, int64_t out) {
      MaxPoolImage(windows, cancel, x.data<T>() + in, y.mutable_data<T>() + out);
      if (!pixels.valid()) return;
      FindGreatestPixels(windows, cancel, x.data<T>() + in, pixels.mutable_data<int64_t>() + out);
    });
  }));
  context.SetOutput(0, std::move(y));
  context.SetOutput(1, std::move(pixels));
  return absl::OkStatus();
}

// It finds each window's greatest value again, which is quicker than to keep the indices from the
// forward pass. All of `x` is read before `dx` is written, so they may be the same.
template <typename T>
void MaxPoolGradImage(const PoolingWindows& windows, const CancelToken& cancel, bool through_relu,
                      const T* x, const T* dy, T* dx) {
  const int64_t channels = windows.channels;
  const int64_t size = windows.output_pixels * channels;
  const auto pixels = Scratch<int32_t>(size);
  const auto gradients = Scratch<T>(size);
  windows.ForEachRun(cancel, [&](const WindowRun& run) {
    // No gradient passes a value that is at most this. A window that lies wholly on padding has
    // the value -infinity, and no value is at most NaN.
    const T floor =
        through_relu || run.first.offsets.empty() ? 0 : std::numeric_limits<T>::quiet_NaN();
    FindGreatest(
        run, x, channels,
        [floor, dy, to_pixels = pixels.get(), to_gradients = gradients.get()]<typename Values>(
            int64_t at, const Values& value, const auto& pixel) {
          Values gradient;
          std::memcpy(&gradient, dy + at, sizeof(gradient));
          gradient = value <= floor ? Values() : gradient;
          std::memcpy(to_gradients + at, &gradient, sizeof(gradient));
          std::memcpy(to_pixels + at, &pixel, sizeof(pixel));
        });
  });
  if (cancel.cancelled()) return;
  std::fill_n(dx, windows.input_pixels * channels, T());
  for (int64_t at = 0; at < size; at += channels) {
    for (int64_t c = 0; c < channels; ++c) dx[pixels[at + c] * channels + c] += gradients[at + c];
  }
}

absl::Status MaxPoolGrad(KernelContext& context, const PoolingOptions& options, bool through_relu) {
  const Tensor& dy = context.input(1);
  MUSTER_ASSIGN_OR_RETURN(const PoolingWindows windows,
                          options.Place(context.input(0).shape(), dy.shape()));
  if (dy.size() == 0)
    return SetResult(context, Tensor::Zeros(dy.dtype(), context.input(0).shape()));
  Overwritten images(context.TakeInput(0));
  Tensor& dx = images.output();
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, dy.dtype(), [&]<typename T>() {
    return ForEachImage<T>(context, windows, dy.dim(0), [&](int64_t in, int64_t out) {
      MaxPoolGradImage(windows, RunOf(context).cancel, through_relu, images.input().data<T>() + in,
                       dy.data<T>() + out, dx.mutable_data<T>() + in);
    });
  }));
  return images.MoveTo(context);
}

// What an average divides the sum of a window by.
struct Divisor {
  explicit Divisor(NodeInfo& node)
      : fixed(node.Get<int64_t>("divisor", 0)), counts_padding(node.Get("count_padding", false)) {}

  template <typename T>
  T Of(const PoolingWindow& window) const {
    if (fixed != 0) return static_cast<T>(fixed);
    T taps = 1;
    for (const WindowSide side : window.sides) {
      taps *= static_cast<T>(counts_padding ? side.taps_with_padding : side.taps);
    }
    return std::max<T>(taps, 1);
  }

  int64_t fixed;
  bool counts_padding;
};

absl::Status AvgPool(KernelContext& context, const PoolingOptions& options, Divisor divisor) {
  const Tensor& x = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(Tensor y, AllocatePooled(context));
  MUSTER_ASSIGN_OR_RETURN(const PoolingWindows windows, options.Place(x.shape(), y.shape()));
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
    return ForEachImage<T>(context, windows, x.dim(0), [&](int64_t in, int64_t out) {
      const int64_t channels = windows.channels;
      const T* const image = x.data<T>() + in;
      T* const pooled = y.mutable_data<T>() + out;
      windows.ForEach(RunOf(context).cancel, [=](int64_t output, const PoolingWindow& window) {
        T* const sums = pooled + output * channels;
        std::fill_n(sums, channels, T());
        window.ForEach([=](int64_t input) {
          for (int64_t c = 0; c < channels; ++c) sums[c] += image[input * channels + c];
        });
        const T count = divisor.Of<T>(window);
        for (int64_t c = 0; c < channels; ++c) sums[c] /= count;
      });
    });
  }));
  return SetResult(context, std::move(y));
}

absl::Status AvgPoolGrad(KernelContext& context, const PoolingOptions& options, Divisor divisor) {
  const Tensor& dy = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(Tensor dx, AllocatePooled(context));
  MUSTER_ASSIGN_OR_RETURN(const PoolingWindows windows, options.Place(dx.shape(), dy.shape()));
  std::memset(dx.mutable_bytes(), 0, dx.byte_size());
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, dy.dtype(), [&]<typename T>() {
    return ForEachImage<T>(context, windows, dy.dim(0), [&](int64_t in, int64_t out) {
      const int64_t channels = windows.channels;
      const T* const pooled = dy.data<T>() + out;
      T* const image = dx.mutable_data<T>() + in;
      windows.ForEach(RunOf(context).cancel, [=](int64_t output, const PoolingWindow& window) {
        const T share = 1 / divisor.Of<T>(window);
        window.ForEach([=](int64_t input) {
          for (int64_t c = 0; c < channels; ++c) {
            image[input * channels + c] += pooled[output * channels + c] * share;
          }
        });
      });
    });
  }));
  return SetResult(context, std::move(dx));
}

absl::StatusOr<Kernel> MakeMaxPool(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const PoolingOptions options, PoolingOptions::Read(node));
  return Widening(Arithmetic::kFloats, {0},
                  [options](KernelContext& context) { return MaxPool(context, options); });
}

absl::StatusOr<Kernel> MakeMaxPoolGrad(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const PoolingOptions options, PoolingOptions::Read(node));
  const bool through_relu = node.Get(kThroughReluAttr, false);
  return Widening(Arithmetic::kFloats, {0, 1}, [options, through_relu](KernelContext& context) {
    return MaxPoolGrad(context, options, through_relu);
  });
}

template <auto kKernel>
absl::StatusOr<Kernel> MakeAverage(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const PoolingOptions options, PoolingOptions::Read(node));
  return Widening(Arithmetic::kFloats, {0},
                  [options, divisor = Divisor(node)](KernelContext& context) {
                    return kKernel(context, options, divisor);
                  });
}

}  // namespace

void AddTorchPoolingOps(OpTable& ops) {
  const OpTraits sized = {.shape_inputs = {1}, .expands = true};
  ops.Add("TorchMaxPool", "images, sizes -> output, indices", MakeMaxPool, sized);
  ops.Add(std::string(kTorchMaxPoolGradOp), "images, gradient -> output", MakeMaxPoolGrad);
  ops.Add("TorchAvgPool", "images, sizes -> output", MakeAverage<AvgPool>, sized);
  ops.Add("TorchAvgPoolGrad", "gradient, sizes -> output", MakeAverage<AvgPoolGrad>, sized);
}

}  // namespace muster::internal
