#include "muster/kernels/nn/window.h"

#include <string>
#include <vector>

#include "muster/kernels/nn/window_placement.h"

namespace muster::internal {
namespace {

// With every size below this, no offset overflows.
constexpr int64_t kLargestSize = (int64_t{1} << 30) - 1;

bool AllWithin(std::span<const int64_t> sizes, int64_t least) {
  return std::ranges::all_of(sizes, [&](int64_t n) { return n >= least && n <= kLargestSize; });
}

absl::Status ExpectOnlySpatial(const ImageSizes& sizes, std::string_view what) {
  if (sizes[0] == 1 && sizes[3] == 1) return absl::OkStatus();
  return Unimplemented(what, " must be 1 for the batch and the channels, but are ", Shape(sizes));
}

}  // namespace

absl::StatusOr<ImageSizes> ToImageSizes(std::span<const int64_t> sizes, std::string_view what) {
  if (sizes.size() != 4) return InvalidArgument(what, " must have 4 elements, not ", sizes.size());
  if (!AllWithin(sizes, 1)) {
    return InvalidArgument(what, " must be positive and below 2^30, but are ", Shape(sizes));
  }
  return ImageSizes{sizes[0], sizes[1], sizes[2], sizes[3]};
}

absl::StatusOr<WindowOptions> WindowOptions::Read(NodeInfo& node) {
  if (const auto format = node.Get<std::string>("data_format", "NHWC"); format != "NHWC") {
    return InvalidArgument("the data_format must be NHWC or NCHW, but is ", Quote(format));
  }
  WindowOptions options;
  MUSTER_ASSIGN_OR_RETURN(
      options.dilations_,
      ToImageSizes(node.Get<std::vector<int64_t>>("dilations", {1, 1, 1, 1}), "the dilations"));
  MUSTER_RETURN_IF_ERROR(ExpectOnlySpatial(options.dilations_, "the dilations"));

  const auto padding = node.Get<std::string>("padding");
  const auto amounts = node.Get<std::vector<int64_t>>("explicit_paddings", {});
  MUSTER_RETURN_IF_ERROR(node.status());
  if (padding != "SAME" && padding != "VALID" && padding != "EXPLICIT") {
    return InvalidArgument("unknown padding ", Quote(padding));
  }
  options.same_ = padding == "SAME";
  const size_t expected = padding == "EXPLICIT" ? options.paddings_.size() : 0;
  if (amounts.size() != expected) {
    return InvalidArgument(padding, " padding takes ", expected, " explicit_paddings, not ",
                           amounts.size());
  }
  std::ranges::copy(amounts, options.paddings_.begin());
  const auto& p = options.paddings_;
  if (!AllWithin(p, 0) || p[0] != 0 || p[1] != 0 || p[6] != 0 || p[7] != 0) {
    return InvalidArgument("explicit_paddings must be from 0 to below 2^30, and 0 for the batch ",
                           "and the channels, but are ", Shape(p));
  }
  return options;
}

absl::StatusOr<Window> WindowOptions::Over(const Shape& input, int64_t height, int64_t width,
                                           const ImageSizes& strides) const {
  if (input.rank() != 4 || !AllWithin(input, 0)) {
    return InvalidArgument("the images must have four axes, each below 2^30, but have shape ",
                           input);
  }
  if (!AllWithin(std::array{height, width}, 1)) {
    return InvalidArgument("a window cannot be ", height, " by ", width);
  }
  MUSTER_RETURN_IF_ERROR(ExpectOnlySpatial(strides, "the strides"));
  MUSTER_ASSIGN_OR_RETURN(const WindowAxis rows, OverAxis(input, 1, height, strides[1]));
  MUSTER_ASSIGN_OR_RETURN(const WindowAxis columns, OverAxis(input, 2, width, strides[2]));
  return Window{input[0], rows, columns, input[3]};
}

absl::StatusOr<WindowAxis> WindowOptions::OverAxis(const Shape& input, int axis, int64_t taps,
                                                   int64_t stride) const {
  return PlaceWindows({input[axis], 0, taps, stride, dilations_[axis], paddings_[2 * axis]}, same_,
                      paddings_[2 * axis + 1]);
}

absl::StatusOr<WindowAxis> PlaceWindows(WindowAxis axis, bool same, int64_t padding_after) {
  if (!AllWithin(std::array{axis.taps, axis.stride, axis.dilation}, 1) ||
      axis.input > kLargestSize) {
    return InvalidArgument("a window of size ", axis.taps, ", stride ", axis.stride,
                           " and dilation ", axis.dilation, " cannot slide over ", axis.input);
  }
  const int64_t span = (axis.taps - 1) * axis.dilation + 1;
  if (same) {
    axis.output = (axis.input + axis.stride - 1) / axis.stride;
    axis.padding = std::max<int64_t>(axis.Extent() - axis.input, 0) / 2;
  } else {
    axis.output = (axis.input + axis.padding + padding_after - span + axis.stride) / axis.stride;
  }
  if (!AllWithin(std::array{span, axis.output}, 0)) {
    return InvalidArgument("a window that spans ", span, " does not fit an axis of size ",
                           axis.input);
  }
  return axis;
}

absl::StatusOr<bool> ReadPadsToSame(NodeInfo& node) {
  const auto padding = node.Get<std::string>("padding");
  if (padding == "SAME" || padding == "VALID") return padding == "SAME";
  return InvalidArgument("unknown padding ", Quote(padding));
}

}  // namespace muster::internal
