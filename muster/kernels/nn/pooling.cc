#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/math/scalar_ops.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/nn/window.h"
#include "muster/kernels/products/overwritten.h"
#include "muster/kernels/products/product.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

using EightFloats [[gnu::vector_size(8 * sizeof(float))]] = float;
using FourFloats [[gnu::vector_size(4 * sizeof(float))]] = float;

// One image of a batch.
struct Image {
  const Window& window;
  int64_t index;
  const CancelToken& cancel;

  template <typename Visit>
  void ForEachWindow(Visit visit) const {
    window.ForEach(index, cancel, visit);
  }
};

// Calls visit<Group>(first channel), where a Group is a T or a vector of the Ts of some channels.
template <typename T, typename Visit>
void ForEachGroup(int64_t channels, Visit visit) {
  int64_t c = 0;
  if constexpr (std::is_same_v<T, float>) {
    for (; c + 8 <= channels; c += 8) visit.template operator()<EightFloats>(c);
    for (; c + 4 <= channels; c += 4) visit.template operator()<FourFloats>(c);
  }
  for (; c < channels; ++c) visit.template operator()<T>(c);
}

// Raises `best` to each greater value of the window. A NaN is never greater, and nor is any value
// greater than a NaN.
template <typename Group, typename T>
void RaiseToLargest(const Taps& taps, const T* x, int64_t channels, Group& best) {
  taps.ForEach([&](int64_t input, int64_t /*tap*/) {
    Group value;
    std::memcpy(&value, x + input * channels, sizeof(Group));
    best = best < value ? value : best;
  });
}

template <typename T>
void MaxPoolImage(const Image& image, const T* x, T* y) {
  const int64_t channels = image.window.channels;
  image.ForEachWindow([=](int64_t output, const Taps& taps) {
    ForEachGroup<T>(channels, [=]<typename Group>(int64_t c) {
      Group best = Group() + std::numeric_limits<T>::lowest();
      RaiseToLargest(taps, x + c, channels, best);
      std::memcpy(y + output * channels + c, &best, sizeof(Group));
    });
  });
}

struct MaxPoolGradMode {
  bool through_relu;  // The result is ReluGrad of the gradient and x.
  bool overwrite;     // Each element of dx is in just one window, and dx may be x.
};

// As in TensorFlow, the gradient goes to a window's first element unless a later one is greater. So
// the first of equals takes it, and so does a NaN that comes first.
template <typename T>
void MaxPoolGradImage(const Image& image, MaxPoolGradMode mode, const T* x, const T* dy, T* dx) {
  const int64_t channels = image.window.channels;
  image.ForEachWindow([=](int64_t output, const Taps& taps) {
    if (taps.count() == 0) return;
    ForEachGroup<T>(channels, [=]<typename Group>(int64_t c) {
      const Group zero = Group();
      Group best;
      Group gradient;
      std::memcpy(&best, x + taps.first_pixel * channels + c, sizeof(Group));
      std::memcpy(&gradient, dy + output * channels + c, sizeof(Group));
      RaiseToLargest(taps, x + c, channels, best);
      if (mode.through_relu) gradient *= zero < best ? zero + 1 : zero;
      const auto is_nan = best != best;  // NOLINT(misc-redundant-expression)
      taps.ForEach([&](int64_t input, int64_t /*tap*/) {
        Group value;
        Group sum = zero;
        std::memcpy(&value, x + input * channels + c, sizeof(Group));
        if (!mode.overwrite) std::memcpy(&sum, dx + input * channels + c, sizeof(Group));
        const auto takes = (value == best) | is_nan;
        if constexpr (std::is_integral_v<T>) {
          sum = Plus()(sum, takes ? gradient : zero);
        } else {
          sum += takes ? gradient : zero;
        }
        gradient = takes ? zero : gradient;
        std::memcpy(dx + input * channels + c, &sum, sizeof(Group));
      });
    });
  });
}

template <typename T>
void AvgPoolImage(const Image& image, const T* x, T* y) {
  const int64_t channels = image.window.channels;
  image.ForEachWindow([&](int64_t output, const Taps& taps) {
    T* const sums = y + output * channels;
    std::fill_n(sums, channels, T());
    taps.ForEach([&](int64_t input, int64_t /*tap*/) {
      for (int64_t c = 0; c < channels; ++c) sums[c] += x[input * channels + c];
    });
    const auto count = static_cast<T>(taps.count());
    for (int64_t c = 0; c < channels; ++c) sums[c] /= count;
  });
}

template <typename T>
void AvgPoolGradImage(const Image& image, const T* dy, T* dx) {
  const int64_t channels = image.window.channels;
  image.ForEachWindow([&](int64_t output, const Taps& taps) {
    const T share = 1 / static_cast<T>(taps.count());
    taps.ForEach([&](int64_t input, int64_t /*tap*/) {
      for (int64_t c = 0; c < channels; ++c) {
        dx[input * channels + c] += dy[output * channels + c] * share;
      }
    });
  });
}

// Fills `out`, image by image, and makes it the result.
absl::Status PoolImages(KernelContext& context, const Window& w, Tensor& out,
                        absl::FunctionRef<void(const Image&)> pool_image) {
  if (out.size() > 0) {
    constexpr double kOperationsOfTap = 40;  // The multiply-adds that a product does in as long.
    const double operations = kOperationsOfTap * w.CountTaps() * static_cast<double>(w.channels);
    MUSTER_RETURN_IF_ERROR(ForEachTile(RunOf(context), w.batch, operations, [&](int64_t index) {
      pool_image({w, index, RunOf(context).cancel});
    }));
  }
  context.SetOutput(0, std::move(out));
  return absl::OkStatus();
}

struct Pooling {
  WindowOptions options;
  ImageSizes sizes;
  ImageSizes strides;

  absl::StatusOr<Window> Over(const Shape& input) const {
    if (sizes[0] != 1 || sizes[3] != 1) {
      return Unimplemented("ksize must be 1 for the batch and the channels, but is ", Shape(sizes));
    }
    return options.Over(input, sizes[1], sizes[2], strides);
  }
};

absl::Status ExpectOutputShape(const Window& w, const Tensor& tensor, std::string_view what) {
  if (tensor.shape() == w.OutputShape(w.channels)) return absl::OkStatus();
  return InvalidArgument(what, " has shape ", tensor.shape(), ", but pooling gives ",
                         w.OutputShape(w.channels));
}

absl::Status MaxPoolWindows(KernelContext& context, const Window& w, Shape shape) {
  const Tensor& x = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(Tensor y, Tensor::Allocate(x.dtype(), std::move(shape)));
  return Dispatch(kOrderedTypes, x.dtype(), [&]<typename T>() {
    return PoolImages(context, w, y, [&](const Image& image) {
      RunVectorized<T>([&] { MaxPoolImage(image, x.data<T>(), y.mutable_data<T>()); });
    });
  });
}

// The largest of each run of channels, which is a pooling along one long row.
absl::Status MaxPoolChannels(KernelContext& context, const Pooling& pooling) {
  const Tensor& x = context.input(0);
  const int64_t run = pooling.sizes[3];
  MUSTER_RETURN_IF_ERROR(ExpectRank(x, 4, "the images"));
  if (pooling.sizes != ImageSizes{1, 1, 1, run} || pooling.strides[0] != 1 ||
      pooling.strides[3] != run || x.dim(3) % run != 0) {
    return Unimplemented("a window over channels must cover one pixel and divide the ", x.dim(3),
                         " channels evenly, but has ksize ", Shape(pooling.sizes), " and strides ",
                         Shape(pooling.strides));
  }
  const Window w = {1, {1, 1, 1, 1, 1, 0}, {x.size(), x.size() / run, run, run, 1, 0}, 1};
  return MaxPoolWindows(context, w, {x.dim(0), x.dim(1), x.dim(2), x.dim(3) / run});
}

absl::Status MaxPool(KernelContext& context, const Pooling& pooling) {
  if (pooling.sizes[3] > 1) return MaxPoolChannels(context, pooling);
  MUSTER_ASSIGN_OR_RETURN(const Window w, pooling.Over(context.input(0).shape()));
  return MaxPoolWindows(context, w, w.OutputShape(w.channels));
}

// Whether each input lies in exactly one window.
bool IsPartitioned(const WindowAxis& axis) {
  return axis.stride == axis.taps && axis.dilation == 1 &&
         axis.Extent() - axis.padding >= axis.input;
}

template <bool kThroughRelu>
absl::Status MaxPoolGrad(KernelContext& context, const Pooling& pooling) {
  const Tensor& dy = context.input(2);
  MUSTER_ASSIGN_OR_RETURN(const Window w, pooling.Over(context.input(0).shape()));
  MUSTER_RETURN_IF_ERROR(ExpectOutputShape(w, context.input(1), "orig_output"));
  MUSTER_RETURN_IF_ERROR(ExpectOutputShape(w, dy, "the gradient"));
  const MaxPoolGradMode mode = {kThroughRelu, IsPartitioned(w.rows) && IsPartitioned(w.columns)};
  Overwritten images(context.TakeInput(0), mode.overwrite);
  Tensor& dx = images.output();
  if (!mode.overwrite) std::memset(dx.mutable_bytes(), 0, dx.byte_size());
  return Dispatch(kOrderedTypes, dy.dtype(), [&]<typename T>() {
    return PoolImages(context, w, dx, [&](const Image& image) {
      RunVectorized<T>([&] {
        MaxPoolGradImage(image, mode, images.input().data<T>(), dy.data<T>(), dx.mutable_data<T>());
      });
    });
  });
}

absl::Status AvgPool(KernelContext& context, const Pooling& pooling) {
  const Tensor& x = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const Window w, pooling.Over(x.shape()));
  MUSTER_ASSIGN_OR_RETURN(Tensor y, Tensor::Allocate(x.dtype(), w.OutputShape(w.channels)));
  return Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
    return PoolImages(context, w, y, [&](const Image& image) {
      RunVectorized<T>([&] { AvgPoolImage(image, x.data<T>(), y.mutable_data<T>()); });
    });
  });
}

absl::Status AvgPoolGrad(KernelContext& context, const Pooling& pooling) {
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(0), "orig_input_shape"));
  const Tensor& dy = context.input(1);
  MUSTER_ASSIGN_OR_RETURN(const Window w, pooling.Over(shape));
  MUSTER_RETURN_IF_ERROR(ExpectOutputShape(w, dy, "the gradient"));
  MUSTER_ASSIGN_OR_RETURN(Tensor dx, Tensor::Zeros(dy.dtype(), shape));
  return Dispatch(kWideFloats, dy.dtype(), [&]<typename T>() {
    return PoolImages(context, w, dx, [&](const Image& image) {
      RunVectorized<T>([&] { AvgPoolGradImage(image, dy.data<T>(), dx.mutable_data<T>()); });
    });
  });
}

using PoolingKernel = absl::Status (*)(KernelContext&, const Pooling&);

absl::StatusOr<Pooling> MakePooling(const WindowOptions& options, std::span<const int64_t> ksize,
                                    std::span<const int64_t> steps) {
  MUSTER_ASSIGN_OR_RETURN(const ImageSizes sizes, ToImageSizes(ksize, "the window's sizes"));
  MUSTER_ASSIGN_OR_RETURN(const ImageSizes strides, ToImageSizes(steps, "the strides"));
  return Pooling{options, sizes, strides};
}

// For an op whose window is in its attributes.
KernelFactory FixedWindow(PoolingKernel run, Arithmetic arithmetic, std::vector<int> values) {
  return [run, arithmetic, values = std::move(values)](NodeInfo& node) -> absl::StatusOr<Kernel> {
    MUSTER_ASSIGN_OR_RETURN(const WindowOptions options, WindowOptions::Read(node));
    MUSTER_ASSIGN_OR_RETURN(const Pooling pooling,
                            MakePooling(options, node.Get<std::vector<int64_t>>("ksize"),
                                        node.Get<std::vector<int64_t>>("strides")));
    return Widening(arithmetic, values,
                    [run, pooling](KernelContext& context) { return run(context, pooling); });
  };
}

// For an op whose window is in its last two inputs.
KernelFactory GivenWindow(PoolingKernel run, std::vector<int> values) {
  return [run, values = std::move(values)](NodeInfo& node) -> absl::StatusOr<Kernel> {
    MUSTER_ASSIGN_OR_RETURN(const WindowOptions options, WindowOptions::Read(node));
    auto kernel = [run, options, first = node.num_inputs() - 2](KernelContext& c) -> absl::Status {
      MUSTER_ASSIGN_OR_RETURN(const Integers sizes, ReadIntegers(c.input(first), "ksize"));
      MUSTER_ASSIGN_OR_RETURN(const Integers strides, ReadIntegers(c.input(first + 1), "strides"));
      MUSTER_ASSIGN_OR_RETURN(const Pooling pooling, MakePooling(options, sizes, strides));
      return run(c, pooling);
    };
    return Widening(Arithmetic::kOrdered, values, std::move(kernel));
  };
}

}  // namespace

void AddPoolingOps(OpTable& ops) {
  ops.Add("MaxPool", "input -> output", FixedWindow(MaxPool, Arithmetic::kOrdered, {0}));
  ops.Add("MaxPoolV2", "input, ksize, strides -> output", GivenWindow(MaxPool, {0}),
          {.shape_inputs = {1, 2}});
  ops.Add("MaxPoolGrad", "orig_input, orig_output, grad -> output",
          FixedWindow(MaxPoolGrad<false>, Arithmetic::kOrdered, {0, 1, 2}));
  ops.Add("MaxPoolGradV2", "orig_input, orig_output, grad, ksize, strides -> output",
          GivenWindow(MaxPoolGrad<false>, {0, 1, 2}));
  ops.Add(std::string(kMaxPoolReluGradOp), "orig_input, orig_output, grad -> output",
          FixedWindow(MaxPoolGrad<true>, Arithmetic::kOrdered, {0, 1, 2}));
  ops.Add("AvgPool", "value -> output", FixedWindow(AvgPool, Arithmetic::kFloats, {0}));
  ops.Add("AvgPoolGrad", "orig_input_shape, grad -> output",
          FixedWindow(AvgPoolGrad, Arithmetic::kFloats, {1}), {.shape_inputs = {0}});
}

}  // namespace muster::internal
