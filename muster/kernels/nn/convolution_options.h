// The attributes of a convolution's node, and the shapes that go with them.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/nn/convolution.h"

namespace muster::internal {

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
    return Convolution{w, filter[3], groups, multiplies_padding};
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

}  // namespace muster::internal
