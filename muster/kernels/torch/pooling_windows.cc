#include "muster/kernels/torch/pooling_windows.h"

#include <algorithm>

#include "muster/kernels/products/product.h"

namespace muster::internal {
namespace {

// With every size below this, a pixel's number fits an int32 and no product of two overflows.
constexpr int64_t kSizeLimit = int64_t{1} << 30;

bool AllWithin(std::span<const int64_t> sizes, int64_t least) {
  return std::ranges::all_of(sizes, [&](int64_t n) { return n >= least && n < kSizeLimit; });
}

absl::StatusOr<int64_t> CountPixels(const Shape& images) {
  const int64_t pixels = images.Axes(1, images.rank() - 1).ElementCount().value_or(kSizeLimit);
  if (pixels < kSizeLimit) return pixels;
  return InvalidArgument("an image must have fewer than 2^30 pixels, but the shape is ", images);
}

std::vector<PoolingWindows::SideRun> FindRuns(std::span<const WindowSide> sides) {
  // The bound lets a kernel notice soon that it is cancelled.
  constexpr int32_t kLongestRun = 256;
  std::vector<PoolingWindows::SideRun> runs;
  for (const WindowSide side : sides) {
    if (!runs.empty()) {
      auto& [first, count, stride] = runs.back();
      if (count == 1) stride = side.first - first.first;
      if (side.taps == first.taps && side.taps_with_padding == first.taps_with_padding &&
          side.first == first.first + count * stride && count < kLongestRun) {
        ++count;
        continue;
      }
    }
    runs.push_back({side, 1, 0});
  }
  return runs;
}

}  // namespace

void PoolingWindows::ListOffsets(std::array<int32_t, 3> taps, std::vector<int32_t>& offsets) const {
  offsets.clear();
  for (int32_t z = 0; z < taps[0]; ++z) {
    for (int32_t y = 0; y < taps[1]; ++y) {
      for (int32_t x = 0; x < taps[2]; ++x) {
        offsets.push_back(static_cast<int32_t>(z * steps[0] + y * steps[1] + x * steps[2]));
      }
    }
  }
}

absl::StatusOr<PoolingOptions> PoolingOptions::Read(NodeInfo& node) {
  PoolingOptions options;
  options.taps_ = node.Get<std::vector<int64_t>>("ksize", {});
  const size_t axes = options.taps_.size();
  options.strides_ = node.Get("strides", options.taps_);
  options.padding_ = node.Get("padding", std::vector<int64_t>(axes, 0));
  options.dilations_ = node.Get("dilations", std::vector<int64_t>(axes, 1));
  if (options.strides_.size() != axes || options.padding_.size() != axes ||
      options.dilations_.size() != axes) {
    return InvalidArgument("strides, padding and dilations must each be as long as ksize");
  }
  if (!AllWithin(options.taps_, 1) || !AllWithin(options.strides_, 1) ||
      !AllWithin(options.dilations_, 1) || !AllWithin(options.padding_, 0)) {
    return InvalidArgument(
        "ksize, strides and dilations must be positive, padding not negative, and all below 2^30");
  }
  return options;
}

absl::StatusOr<PoolingWindows> PoolingOptions::Place(const Shape& input,
                                                     const Shape& output) const {
  const int axes = input.rank() - 2;
  if (axes < 1 || axes > 3 || output.rank() != input.rank() || output[0] != input[0] ||
      output.back() != input.back() || (!taps_.empty() && std::ssize(taps_) != axes)) {
    return InvalidArgument("a window of ", Shape(taps_), " cannot pool images of shape ", input,
                           " to ", output);
  }
  PoolingWindows windows = {.channels = input.back()};
  MUSTER_ASSIGN_OR_RETURN(windows.input_pixels, CountPixels(input));
  MUSTER_ASSIGN_OR_RETURN(windows.output_pixels, CountPixels(output));
  if (output.ElementCount() == 0) return windows;
  if (windows.input_pixels == 0) return InvalidArgument("cannot pool images of shape ", input);

  for (int added = 0; added < 3 - axes; ++added) windows.sides[added].emplace_back();
  int64_t pixel_step = 1;
  for (int axis = axes - 1; axis >= 0; --axis) {
    const int place = 3 - axes + axis;
    windows.sizes[place] = input[axis + 1];
    windows.steps[place] = pixel_step * (taps_.empty() ? 1 : dilations_[axis]);
    windows.sides[place].resize(output[axis + 1]);
    for (int64_t position = 0; position < output[axis + 1]; ++position) {
      windows.sides[place][position] = SideAt(axis, position, input[axis + 1], output[axis + 1]);
    }
    pixel_step *= input[axis + 1];
  }
  windows.runs = FindRuns(windows.sides[2]);
  return windows;
}

WindowSide PoolingOptions::SideAt(int axis, int64_t position, int64_t input, int64_t output) const {
  if (taps_.empty()) {
    const auto first = static_cast<int32_t>(position * input / output);
    const auto end = static_cast<int32_t>(DivideRoundingUp((position + 1) * input, output));
    return {first, end - first, end - first};
  }
  const int64_t start = position * strides_[axis] - padding_[axis];
  const auto taps_before = [&](int64_t limit) {
    const int64_t distance = std::max<int64_t>(limit - start, 0);
    return static_cast<int32_t>(
        std::min(DivideRoundingUp(distance, dilations_[axis]), taps_[axis]));
  };
  const int32_t skipped = taps_before(0);
  const int32_t taps = taps_before(input) - skipped;
  const int64_t first = taps == 0 ? 0 : start + skipped * dilations_[axis];
  return {static_cast<int32_t>(first), taps, taps_before(input + padding_[axis])};
}

}  // namespace muster::internal
