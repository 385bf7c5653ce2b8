// Where the windows of PyTorch's pooling layers lie. Images are [batch, one to three spatial axes,
// channels], and a pixel is a position along the spatial axes, counted in row-major order.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "muster/base/cancellation.h"
#include "muster/engine/kernel.h"

namespace muster::internal {

// The part of one window that lies on the image, along one axis.
struct WindowSide {
  int32_t first = 0;
  int32_t taps = 1;
  int32_t taps_with_padding = 1;  // Not those beyond the padding, which ceil_mode can add.
};

struct PoolingWindow {
  std::array<WindowSide, 3> sides;
  int32_t first_pixel;
  std::span<const int32_t> offsets;  // Of each tap from the first, in row-major order.

  // Calls visit(pixel).
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const int32_t offset : offsets) visit(int64_t{first_pixel + offset});
  }
};

// Neighbouring windows of one shape in a row, which lie evenly spaced.
struct WindowRun {
  int64_t first_output;
  int32_t count;
  int32_t stride;  // In pixels.
  PoolingWindow first;
};

// All the windows over one image. Images of fewer than three axes get leading axes of size 1.
struct PoolingWindows {
  int64_t channels = 0;
  int64_t input_pixels = 0;
  int64_t output_pixels = 0;
  std::array<int64_t, 3> sizes = {1, 1, 1};  // Of the image.
  std::array<int64_t, 3> steps = {0, 0, 0};  // In pixels, from one tap to the next.
  std::array<std::vector<WindowSide>, 3> sides;

  struct SideRun {
    WindowSide first;
    int32_t count;
    int32_t stride;
  };
  std::vector<SideRun> runs;  // The sides along the last axis.

  // Calls visit(run), in order, until cancelled.
  template <typename Visit>
  void ForEachRun(const CancelToken& cancel, Visit visit) const {
    int64_t output = 0;
    std::vector<int32_t> offsets;
    std::array<int32_t, 3> listed = {0, 0, 0};
    for (const WindowSide z : sides[0]) {
      for (const WindowSide y : sides[1]) {
        const int64_t row = (z.first * sizes[1] + y.first) * sizes[2];
        for (const auto& [x, count, stride] : runs) {
          if (cancel.cancelled()) return;
          // Only the windows at the edges differ in shape from their neighbours.
          if (x.taps != listed[2] || y.taps != listed[1] || z.taps != listed[0]) {
            listed = {z.taps, y.taps, x.taps};
            ListOffsets(listed, offsets);
          }
          visit(WindowRun{
              output, count, stride, {{z, y, x}, static_cast<int32_t>(row + x.first), offsets}});
          output += count;
        }
      }
    }
  }

  // Calls visit(output pixel, window), in order, until cancelled.
  template <typename Visit>
  void ForEach(const CancelToken& cancel, Visit visit) const {
    ForEachRun(cancel, [&](const WindowRun& run) {
      PoolingWindow window = run.first;
      for (int32_t i = 0; i < run.count; ++i, window.first_pixel += run.stride) {
        visit(run.first_output + i, window);
      }
    });
  }

  // Those of a window with so many taps along each axis.
  void ListOffsets(std::array<int32_t, 3> taps, std::vector<int32_t>& offsets) const;
};

// A node's `ksize`, `strides`, `padding` and `dilations`, each with a number for each spatial axis.
// Without them the pooling is adaptive: its windows divide each axis as evenly as they can.
class PoolingOptions {
 public:
  static absl::StatusOr<PoolingOptions> Read(NodeInfo& node);

  // Checks that the shapes have the same batch and channels. Lists no windows if either is empty.
  absl::StatusOr<PoolingWindows> Place(const Shape& input, const Shape& output) const;

 private:
  WindowSide SideAt(int axis, int64_t position, int64_t input, int64_t output) const;

  std::vector<int64_t> taps_;
  std::vector<int64_t> strides_;
  std::vector<int64_t> padding_;
  std::vector<int64_t> dilations_;
};

}  // namespace muster::internal
