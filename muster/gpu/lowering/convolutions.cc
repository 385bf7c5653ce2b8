// Convolutions and their gradients, as products with the windows of the images.
#include "muster/gpu/lowering/windows.h"

namespace muster::gpu::lowering {
namespace {

class Convolution {
 public:
  // The filter is [the taps' axes, the channels of a group, outputs]. That of a depthwise op ends
  // with [channels, the outputs of each], which is the same for groups of one channel.
  Convolution(const Call& c, const Shape& input, const Shape& filter, const Shape& output)
      : windows_(Windows::OfTensorFlow(c, input, output, filter, c.GetIntegers("strides"))),
        by_taps_(windows_.ShapeOf(input[0], input.back())),
        pixels_(CountOf(output, 0, output.rank() - 1)),
        taps_(CountOf(filter, 0, filter.rank() - 2)),
        inputs_(c.op().starts_with("Depthwise") ? 1 : filter[filter.rank() - 2]),
        groups_(input.back() / inputs_),
        outputs_(output.back() / groups_) {}

  Value Forward(Value x, Value filter) const {
    if (depthwise()) return Sum(Patches(x) * Filter(filter), {1});
    return SwapAxes(Product(PatchMatrices(x), FilterMatrices(filter)), 0, 1);
  }

  Value InputGradient(Value filter, Value dy) const {
    const Value patches =
        depthwise()
            ? Sum(Outputs(dy) * Filter(filter), {3})
            : Transpose(Reshape(Product(OutputMatrices(dy), SwapAxes(FilterMatrices(filter), 1, 2)),
                                {groups_, pixels_, taps_, inputs_}),
                        {1, 2, 0, 3});
    return windows_.Fold(Reshape(patches, by_taps_));
  }

  Value FilterGradient(Value x, Value dy) const {
    if (depthwise()) return Sum(Patches(x) * Outputs(dy), {0});
    return SwapAxes(Product(SwapAxes(PatchMatrices(x), 1, 2), OutputMatrices(dy)), 0, 1);
  }

 private:
  // Its products would be of tiny matrices, so it multiplies elements and sums them.
  bool depthwise() const { return inputs_ == 1 && groups_ > 1; }

  Value Patches(Value x) const {
    return Reshape(windows_.Unfold(x), {pixels_, taps_, groups_, inputs_});
  }
  Value Filter(Value filter) const { return Reshape(filter, {taps_ * inputs_, groups_, outputs_}); }
  Value Outputs(Value y) const { return Reshape(y, {pixels_, 1, groups_, outputs_}); }

  // The same, with a matrix for each group.
  Value PatchMatrices(Value x) const {
    return Reshape(Transpose(Patches(x), {2, 0, 1, 3}), {groups_, pixels_, taps_ * inputs_});
  }
  Value FilterMatrices(Value filter) const { return SwapAxes(Filter(filter), 0, 1); }
  Value OutputMatrices(Value y) const {
    return SwapAxes(Reshape(y, {pixels_, groups_, outputs_}), 0, 1);
  }

  Windows windows_;
  Shape by_taps_;
  int64_t pixels_;  // Of the output, in all images.
  int64_t taps_;
  int64_t inputs_;  // Channels of each group.
  int64_t groups_;
  int64_t outputs_;  // Channels of each group.
};

Value Forward(const Call& c) {
  if (c[0].size() == 0) return c.Filled(0);
  return Convolution(c, c[0].shape(), c[1].shape(), c.shape()).Forward(c[0], c[1]);
}

Value InputGradient(const Call& c) {
  if (c[2].size() == 0) return c.Filled(0);
  return Convolution(c, c.shape(), c[1].shape(), c[2].shape()).InputGradient(c[1], c[2]);
}

Value FilterGradient(const Call& c) {
  if (c[0].size() == 0 || c[2].size() == 0) return c.Filled(0);
  return Convolution(c, c[0].shape(), c.shape(), c[2].shape()).FilterGradient(c[0], c[2]);
}

}  // namespace

Rules ConvolutionRules() {
  return {
      {"Conv2D DepthwiseConv2dNative Conv3D", Forward},
      {"Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput Conv3DBackpropInputV2",
       InputGradient},
      {"Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter Conv3DBackpropFilterV2",
       FilterGradient},
  };
}

}  // namespace muster::gpu::lowering
