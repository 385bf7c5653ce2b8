#include <string>
#include <utility>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/nn/convolution_options.h"
#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/nn/padding_products.h"
#include "muster/kernels/products/fused_tail.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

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
  const RunContext& run = RunOf(context);
  if (options.depthwise) {
    MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, dy.dtype(), [&]<typename T>() {
      const auto kernel =
          of_input ? DepthwiseKernels<T>::InputGradient : DepthwiseKernels<T>::FilterGradient;
      return kernel(run, c, other.data<T>(), dy.data<T>(), out.mutable_data<T>());
    }));
  } else {
    MUSTER_RETURN_IF_ERROR(Dispatch(kConvolutionTypes, dy.dtype(), [&]<typename T>() {
      using Kernels = ConvolutionKernels<T>;
      T* const result = out.mutable_data<T>();
      if (of_input) return Kernels::InputGradient(run, c, other.data<T>(), dy.data<T>(), result);
      return Kernels::FilterGradient(run, c, other.data<T>(), dy.data<T>(), {}, result);
    }));
  }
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
