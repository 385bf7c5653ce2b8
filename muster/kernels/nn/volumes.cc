// Convolutions and pooling over volumes, which are [batch, depth, height, width, channels].
#include <array>
#include <cmath>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/nn/convolution.h"
#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/nn/window_placement.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

constexpr int kRank = 5;

// A window that slides through volumes.
struct Volume {
  Shape OutputShape(int64_t channels) const {
    return {batch, depth.output, plane.rows.output, plane.columns.output, channels};
  }

  // Calls visit(output plane, tap, input plane) for each tap in depth that is not on padding.
  // Planes are counted from the start of the batch.
  void ForEachPlane(absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) const {
    for (int64_t out = 0; out < batch * depth.output; ++out) {
      const int64_t z = out % depth.output;
      const int64_t start = out / depth.output * depth.input + depth.Start(z);
      for (int64_t tap = depth.TapsBefore(z, 0); tap < depth.TapsBefore(z, depth.input); ++tap) {
        visit(out, tap, start + tap * depth.dilation);
      }
    }
  }

  // Calls visit(output element, input element) for each pair that pooling relates. Stops early if
  // the call is cancelled.
  template <typename Visit>
  void ForEachPooled(const KernelContext& context, Visit visit) const {
    const int64_t pixels = plane.rows.output * plane.columns.output;
    const int64_t channels = plane.channels;
    ForEachPlane([&](int64_t out, int64_t /*tap*/, int64_t in) {
      plane.ForEach(in, RunOf(context).cancel, [&](int64_t pixel, const Taps& taps) {
        const int64_t target = (pixel + (out - in) * pixels) * channels;
        taps.ForEach([&](int64_t source, int64_t /*tap*/) {
          for (int64_t c = 0; c < channels; ++c) visit(target + c, source * channels + c);
        });
      });
    });
  }

  int64_t batch;
  WindowAxis depth;
  Window plane;
};

struct VolumeOptions {
  static absl::StatusOr<Shape> ReadSizes(NodeInfo& node, std::string_view name) {
    Shape sizes(node.Get<std::vector<int64_t>>(name, {1, 1, 1, 1, 1}));
    if (sizes.rank() == kRank && sizes.front() == 1 && sizes.back() == 1) return sizes;
    return InvalidArgument(name, " must be five sizes, the first and last 1, but is ", sizes);
  }

  static absl::StatusOr<VolumeOptions> Read(NodeInfo& node) {
    if (const auto format = node.Get<std::string>("data_format", "NDHWC"); format != "NDHWC") {
      return InvalidArgument("the data_format must be NDHWC or NCDHW, but is ", Quote(format));
    }
    VolumeOptions options;
    MUSTER_ASSIGN_OR_RETURN(options.same, ReadPadsToSame(node));
    MUSTER_ASSIGN_OR_RETURN(options.pool, ReadSizes(node, "ksize"));
    MUSTER_ASSIGN_OR_RETURN(options.strides, ReadSizes(node, "strides"));
    MUSTER_ASSIGN_OR_RETURN(options.dilations, ReadSizes(node, "dilations"));
    return options;
  }

  // `taps` starts with the window's three sizes.
  absl::StatusOr<Volume> Over(const Shape& input, const int64_t* taps) const {
    if (input.rank() != kRank) return InvalidArgument("expected volumes, got the shape ", input);
    std::array<WindowAxis, 3> axes{};
    for (int i = 0; i < 3; ++i) {
      MUSTER_ASSIGN_OR_RETURN(
          axes[i],
          PlaceWindows({input[i + 1], 0, taps[i], strides[i + 1], dilations[i + 1], 0}, same));
    }
    return Volume{input[0], axes[0], {input[0] * axes[0].output, axes[1], axes[2], input[4]}};
  }

  absl::StatusOr<Volume> ForPooling(const Shape& input) const { return Over(input, &pool[1]); }

  absl::StatusOr<Volume> ForFilter(const Shape& input, const Shape& filter) const {
    if (filter.rank() == kRank && input.rank() == kRank && filter[3] == input[4]) {
      return Over(input, filter.data());
    }
    return InvalidArgument("a filter of shape ", filter, " does not fit volumes of shape ", input);
  }

  bool same = false;
  Shape pool;
  Shape strides;
  Shape dilations;
};

absl::Status ExpectOutputShape(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return absl::OkStatus();
  return InvalidArgument("expected the output's shape ", shape, ", got ", tensor.shape());
}

// A convolution of volumes is one of images: a stack has an image for each plane of the output,
// with the planes under the window side by side as its channels.
template <typename T>
struct Stacked {
  Stacked(const Volume& volume, int64_t filters)
      : volume(volume), images{volume.plane, filters, 1} {
    images.channels *= volume.depth.taps;
  }

  // Calls visit(offset in the stack, offset in the volumes) for each element of the stack.
  template <typename Visit>
  void ForEach(Visit visit) const {
    const int64_t pixels = images.rows.input * images.columns.input;
    const int64_t channels = volume.plane.channels;
    volume.ForEachPlane([&](int64_t out, int64_t tap, int64_t in) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        const int64_t first = (out * pixels + pixel) * images.channels + tap * channels;
        for (int64_t c = 0; c < channels; ++c)
          visit(first + c, (in * pixels + pixel) * channels + c);
      }
    });
  }

  absl::StatusOr<Tensor> Stack(const Tensor& x) const {
    MUSTER_ASSIGN_OR_RETURN(Tensor stack, Tensor::Zeros(x.dtype(), images.InputShape()));
    ForEach([to = stack.mutable_data<T>(), from = x.data<T>()](int64_t i, int64_t j) {
      to[i] = from[j];
    });
    return stack;
  }

  static absl::StatusOr<Tensor> StackFilter(const Tensor& filter) {
    return Transpose(filter, std::array<int64_t, kRank>{1, 2, 0, 3, 4});
  }

  absl::Status Forward(const RunContext& run, const Tensor& x, const Tensor& filter,
                       Tensor& y) const {
    MUSTER_ASSIGN_OR_RETURN(const Tensor stack, Stack(x));
    MUSTER_ASSIGN_OR_RETURN(const Tensor weights, StackFilter(filter));
    return ConvolutionKernels<T>::Forward(run, images, stack.data<T>(), weights.data<T>(), {},
                                          y.mutable_data<T>());
  }

  // `dx` starts as zeros.
  absl::Status InputGradient(const RunContext& run, const Tensor& filter, const Tensor& dy,
                             Tensor& dx) const {
    MUSTER_ASSIGN_OR_RETURN(Tensor stack, Tensor::Allocate(dy.dtype(), images.InputShape()));
    MUSTER_ASSIGN_OR_RETURN(const Tensor weights, StackFilter(filter));
    MUSTER_RETURN_IF_ERROR(ConvolutionKernels<T>::InputGradient(
        run, images, weights.data<T>(), dy.data<T>(), stack.mutable_data<T>()));
    ForEach([from = stack.data<T>(), to = dx.mutable_data<T>()](int64_t i, int64_t j) {
      to[j] += from[i];
    });
    return absl::OkStatus();
  }

  absl::Status FilterGradient(const RunContext& run, const Tensor& x, const Tensor& dy,
                              Tensor& dfilter) const {
    const Shape& f = dfilter.shape();
    MUSTER_ASSIGN_OR_RETURN(const Tensor stack, Stack(x));
    MUSTER_ASSIGN_OR_RETURN(Tensor weights,
                            Tensor::Allocate(dy.dtype(), {f[1], f[2], f[0], f[3], f[4]}));
    MUSTER_RETURN_IF_ERROR(ConvolutionKernels<T>::FilterGradient(
        run, images, stack.data<T>(), dy.data<T>(), {}, weights.mutable_data<T>()));
    MUSTER_ASSIGN_OR_RETURN(dfilter, Transpose(weights, std::array<int64_t, kRank>{2, 0, 1, 3, 4}));
    return absl::OkStatus();
  }

  const Volume& volume;
  Convolution images;
};

absl::Status Convolve(KernelContext& context, const VolumeOptions& options) {
  const Tensor& x = context.input(0);
  const Tensor& filter = context.input(1);
  MUSTER_ASSIGN_OR_RETURN(const Volume volume, options.ForFilter(x.shape(), filter.shape()));
  MUSTER_ASSIGN_OR_RETURN(Tensor y, Tensor::Zeros(x.dtype(), volume.OutputShape(filter.dim(4))));
  if (x.size() > 0 && y.size() > 0) {
    MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
      return Stacked<T>(volume, filter.dim(4)).Forward(RunOf(context), x, filter, y);
    }));
  }
  return SetResult(context, std::move(y));
}

// Of the first two inputs, the one whose gradient is wanted is given by its shape.
template <bool kOfInput>
absl::Status ConvolutionGradient(KernelContext& context, const VolumeOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(kOfInput ? 0 : 1), "sizes"));
  const Tensor& other = context.input(kOfInput ? 1 : 0);
  const Tensor& dy = context.input(2);
  const Shape& filter = kOfInput ? other.shape() : shape;
  MUSTER_ASSIGN_OR_RETURN(const Volume volume,
                          options.ForFilter(kOfInput ? shape : other.shape(), filter));
  MUSTER_RETURN_IF_ERROR(ExpectOutputShape(dy, volume.OutputShape(filter[4])));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(dy.dtype(), shape));
  if (out.size() > 0 && other.size() > 0 && dy.size() > 0) {
    MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, dy.dtype(), [&]<typename T>() {
      const Stacked<T> stacked(volume, filter[4]);
      return kOfInput ? stacked.InputGradient(RunOf(context), other, dy, out)
                      : stacked.FilterGradient(RunOf(context), other, dy, out);
    }));
  }
  return SetResult(context, std::move(out));
}

// As in TensorFlow, volumes are pooled in float32 at the widest.
absl::StatusOr<Tensor> FloatsLike(const Tensor& like, Shape shape, float value) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(like, DType::kFloat32, "the input"));
  return Filled(std::move(shape), Tensor::Scalar(value));
}

absl::Status MaxPool(KernelContext& context, const VolumeOptions& options) {
  const Tensor& x = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const Volume volume, options.ForPooling(x.shape()));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, FloatsLike(x, volume.OutputShape(x.dim(4)),
                                                 std::numeric_limits<float>::lowest()));
  if (out.size() > 0) {
    volume.ForEachPooled(context, [y = out.mutable_data<float>(), x = x.data<float>()](
                                      int64_t i, int64_t j) { y[i] = std::max(y[i], x[j]); });
  }
  return SetResult(context, std::move(out));
}

// Unlike with images, TensorFlow passes the gradient to every element that is about the largest.
absl::Status MaxPoolGradient(KernelContext& context, const VolumeOptions& options) {
  constexpr float kTie = 1e-5F;
  const Tensor& x = context.input(0);
  const Tensor& y = context.input(1);
  const Tensor& dy = context.input(2);
  MUSTER_ASSIGN_OR_RETURN(const Volume volume, options.ForPooling(x.shape()));
  MUSTER_RETURN_IF_ERROR(ExpectOutputShape(y, volume.OutputShape(x.dim(4))));
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(y, dy));
  MUSTER_ASSIGN_OR_RETURN(Tensor dx, FloatsLike(x, x.shape(), 0));
  if (y.size() > 0) {
    volume.ForEachPooled(context, [&](int64_t i, int64_t j) {
      if (std::abs(x.data<float>()[j] - y.data<float>()[i]) < kTie) {
        dx.mutable_data<float>()[j] += dy.data<float>()[i];
      }
    });
  }
  return SetResult(context, std::move(dx));
}

// How many elements of the input each element of the output is the mean of.
std::vector<float> CountPooled(const KernelContext& context, const Volume& volume,
                               int64_t outputs) {
  std::vector<float> counts(outputs);
  volume.ForEachPooled(context, [&](int64_t i, int64_t /*source*/) { ++counts[i]; });
  return counts;
}

absl::Status AveragePool(KernelContext& context, const VolumeOptions& options) {
  const Tensor& x = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const Volume volume, options.ForPooling(x.shape()));
  MUSTER_ASSIGN_OR_RETURN(Tensor y, FloatsLike(x, volume.OutputShape(x.dim(4)), 0));
  if (y.size() > 0) {
    const std::vector<float> counts = CountPooled(context, volume, y.size());
    volume.ForEachPooled(context, [&](int64_t i, int64_t j) {
      y.mutable_data<float>()[i] += x.data<float>()[j] / counts[i];
    });
  }
  return SetResult(context, std::move(y));
}

absl::Status AveragePoolGradient(KernelContext& context, const VolumeOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(0), "orig_input_shape"));
  const Tensor& dy = context.input(1);
  MUSTER_ASSIGN_OR_RETURN(const Volume volume, options.ForPooling(shape));
  MUSTER_RETURN_IF_ERROR(ExpectOutputShape(dy, volume.OutputShape(shape[4])));
  MUSTER_ASSIGN_OR_RETURN(Tensor dx, FloatsLike(dy, shape, 0));
  if (dy.size() > 0) {
    const std::vector<float> counts = CountPooled(context, volume, dy.size());
    volume.ForEachPooled(context, [&](int64_t i, int64_t j) {
      dx.mutable_data<float>()[j] += dy.data<float>()[i] / counts[i];
    });
  }
  return SetResult(context, std::move(dx));
}

// `floats` lists the inputs that are not shapes.
KernelFactory OverVolumes(decltype(&Convolve) run, const std::vector<int>& floats) {
  return [=](NodeInfo& node) -> absl::StatusOr<Kernel> {
    MUSTER_ASSIGN_OR_RETURN(const VolumeOptions options, VolumeOptions::Read(node));
    return Widening(Arithmetic::kFloats, floats, [run, options](KernelContext& context) {
      MUSTER_RETURN_IF_ERROR(run(context, options));
      return context.CheckCancelled();
    });
  };
}

}  // namespace

void AddVolumeOps(OpTable& ops) {
  ops.Add("Conv3D", "input, filter -> output", OverVolumes(Convolve, {0, 1}));
  ops.Add("Conv3DBackpropInputV2", "input_sizes, filter, out_backprop -> output",
          OverVolumes(ConvolutionGradient<true>, {1, 2}), {.shape_inputs = {0}});
  ops.Add("Conv3DBackpropFilterV2", "input, filter_sizes, out_backprop -> output",
          OverVolumes(ConvolutionGradient<false>, {0, 2}), {.shape_inputs = {1}});
  ops.Add("MaxPool3D", "input -> output", OverVolumes(MaxPool, {0}));
  ops.Add("MaxPool3DGrad", "orig_input, orig_output, grad -> output",
          OverVolumes(MaxPoolGradient, {0, 1, 2}));
  ops.Add("AvgPool3D", "input -> output", OverVolumes(AveragePool, {0}));
  ops.Add("AvgPool3DGrad", "orig_input_shape, grad -> output",
          OverVolumes(AveragePoolGradient, {1}), {.shape_inputs = {0}});
}

}  // namespace muster::internal
