#include <string>
#include <utility>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/nn/convolution.h"
#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/nn/padding_products.h"
#include "muster/kernels/products/fused_tail.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

struct ConvolutionOptions {
  WindowOptions window;
  ImageSizes strides;
  // The filter is then [height, width, channels, outputs of each channel].
  bool depthwise;
  bool multiplies_padding;

  static absl::StatusOr<ConvolutionOptions> Read(NodeInfo& node) {
    MUSTER_ASSIGN_OR_RETURN(const WindowOptions window, WindowOptions::Read(node));
    MUSTER_ASSIGN_OR_RETURN(const ImageSizes strides,
                            ToImageSizes(node.Get<std::vector<int64_t>>("strides"), "the strides"));
    if (const auto format = node.Get<std::string>("filter_format", "HWIO"); format != "HWIO") {
      return Unimplemented("the filter_format must be HWIO, but is ", Quote(format));
    }
    const DType dtype = node.Get("T", DType::kFloat32);
    return ConvolutionOptions{window, strides, node.op().starts_with("Depthwise"),
                              dtype == DType::kFloat16 || dtype == DType::kFloat64};
  }

  Arithmetic arithmetic() const { return depthwise ? Arithmetic::kFloats : Arithmetic::kSums; }

  absl::StatusOr<Convolution> Measure(const Shape& input, const Shape& filter) const {
    if (filter.rank() != 4) {
      return InvalidArgument("the filter must have rank 4, but has shape ", filter);
    }
    MUSTER_ASSIGN_OR_RETURN(const Window w, window.Over(input, filter[0], filter[1], strides));
    if (depthwise && filter[2] == w.channels) {
      return Convolution{w, filter[2] * filter[3], std::max<int64_t>(w.channels, 1)};
    }
    const int64_t groups =
        filter[2] > 0 && w.channels % filter[2] == 0 ? w.channels / filter[2] : 0;
    if (depthwise || groups == 0 || filter[3] % groups != 0) {
      return InvalidArgument("a filter of shape ", filter, " does not fit the channels of images ",
                             "of shape ", input);
    }
    return Convolution{w, filter[3], groups};
  }

  // Checks the gradient of the output too.
  absl::StatusOr<Convolution> Measure(const Shape& input, const Shape& filter,
                                      const Tensor& gradient) const {
    MUSTER_ASSIGN_OR_RETURN(const Convolution c, Measure(input, filter));
    if (gradient.shape() == c.OutputShape(c.depth)) return c;
    return InvalidArgument("the gradient has shape ", gradient.shape(), ", but the output has ",
                           c.OutputShape(c.depth));
  }
};

absl::Status Forward(KernelContext& context, const ConvolutionOptions& options,
                     const FusedTail& tail) {
  const Tensor& x = context.input(0);
  const Tensor& filter = context.input(1);
  MUSTER_ASSIGN_OR_RETURN(const Convolution c, options.Measure(x.shape(), filter.shape()));
  MUSTER_RETURN_IF_ERROR(tail.Check(context, c.depth));
  MUSTER_ASSIGN_OR_RETURN(Tensor y, Tensor::Allocate(x.dtype(), c.OutputShape(c.depth)));
  if (y.size() == 0) return SetResult(context, std::move(y));
  if (options.depthwise) {
    MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
      return DepthwiseKernels<T>::Forward(RunOf(context), c, x.data<T>(), filter.data<T>(),
                                          y.mutable_data<T>());
    }));
  } else {
    MUSTER_RETURN_IF_ERROR(Dispatch(kConvolutionTypes, x.dtype(), [&]<typename T>() {
      return ConvolutionKernels<T>::Forward(RunOf(context), c, x.data<T>(), filter.data<T>(),
                                            tail.MakeEpilogue<T>(context), y.mutable_data<T>());
    }));
  }
  if (options.multiplies_padding) {
    MUSTER_RETURN_IF_ERROR(AddPaddingProducts(RunOf(context), c, filter, TermPart::kOutput, y));
  }
  return tail.Finish(context, std::move(y));
}

absl::StatusOr<Kernel> MakeForward(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const ConvolutionOptions options, ConvolutionOptions::Read(node));
  MUSTER_ASSIGN_OR_RETURN(FusedTail tail, FusedTail::Read(node));
  const Arithmetic arithmetic = options.depthwise ? options.arithmetic() : tail.arithmetic();
  return Widening(arithmetic, AllInputs(node),
                  [options, tail = std::move(tail)](KernelContext& context) {
                    return Forward(context, options, tail);
                  });
}

enum class Factor : uint8_t { kInput, kFilter };

// The gradient of one factor, of this `shape`, from the `other` and the gradient in input 2.
absl::Status Backward(KernelContext& context, const ConvolutionOptions& options, Factor factor,
                      Shape shape, const Tensor& other) {
  const Tensor& dy = context.input(2);
  const bool of_input = factor == Factor::kInput;
  MUSTER_ASSIGN_OR_RETURN(const Convolution c, of_input
                                                   ? options.Measure(shape, other.shape(), dy)
                                                   : options.Measure(other.shape(), shape, dy));
  if (dy.size() == 0 || other.size() == 0 || shape.ElementCount() == 0) {
    return SetResult(context, Tensor::Zeros(dy.dtype(), std::move(shape)));
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(dy.dtype(), std::move(shape)));
  const auto run = [&]<template <typename> class Kernels, typename T>(Kernels<T> /*kernels*/) {
    const auto kernel = of_input ? Kernels<T>::InputGradient : Kernels<T>::FilterGradient;
    return kernel(RunOf(context), c, other.data<T>(), dy.data<T>(), out.mutable_data<T>());
  };
  MUSTER_RETURN_IF_ERROR(options.depthwise
                             ? Dispatch(kWideFloats, dy.dtype(),
                                        [&]<typename T>() { return run(DepthwiseKernels<T>()); })
                             : Dispatch(kConvolutionTypes, dy.dtype(), [&]<typename T>() {
                                 return run(ConvolutionKernels<T>());
                               }));
  if (options.multiplies_padding && options.depthwise) {
    MUSTER_RETURN_IF_ERROR(AddPaddingProducts(RunOf(context), c, of_input ? other : dy,
                                              of_input ? TermPart::kInput : TermPart::kTap, out));
  }
  return SetResult(context, std::move(out));
}

absl::StatusOr<Kernel> MakeInputGradient(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const ConvolutionOptions options, ConvolutionOptions::Read(node));
  return Widening(options.arithmetic(), {1, 2}, [options](KernelContext& context) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(Shape shape, ReadShape(context.input(0), "input_sizes"));
    const Tensor& filter = context.input(1);
    const Tensor& dy = context.input(2);
    // The height and width are enough.
    if (shape.rank() == 2 && filter.rank() == 4 && dy.rank() == 4 && !options.depthwise) {
      shape = {dy.dim(0), shape[0], shape[1], filter.dim(2)};
    }
    return Backward(context, options, Factor::kInput, std::move(shape), filter);
  });
}

absl::StatusOr<Kernel> MakeFilterGradient(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const ConvolutionOptions options, ConvolutionOptions::Read(node));
  return Widening(options.arithmetic(), {0, 2}, [options](KernelContext& context) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(Shape shape, ReadShape(context.input(1), "filter_sizes"));
    return Backward(context, options, Factor::kFilter, std::move(shape), context.input(0));
  });
}

}  // namespace

void AddConvolutionOps(OpTable& ops) {
  for (const std::string name : {"Conv2D", "DepthwiseConv2dNative"}) {
    ops.Add(name, "input, filter -> output", MakeForward);
    ops.Add(name + "BackpropInput", "input_sizes, filter, out_backprop -> output",
            MakeInputGradient, {.shape_inputs = {0}});
    ops.Add(name + "BackpropFilter", "input, filter_sizes, out_backprop -> output",
            MakeFilterGradient, {.shape_inputs = {1}});
  }
  ops.Add("_FusedConv2D", "input, filter, args* -> output", MakeForward);
}

}  // namespace muster::internal
