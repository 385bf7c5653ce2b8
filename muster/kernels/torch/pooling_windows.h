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

// All the windows over one image. Images of fewer than three axes get leading axes of size 1.
struct PoolingWindows {
  int64_t channels = 0;
  int64_t input_pixels = 0;
  int64_t output_pixels = 0;
  std::array<int64_t, 3> sizes = {1, 1, 1};  // Of the image.
  std::array<int64_t, 3> steps = {0, 0, 0};  // In pixels, from one tap to the next.
  std::array<std::vector<WindowSide>, 3> sides;

  // Whether each pixel lies in exactly one window.
  bool ArePartition() const;

  // Calls visit(output pixel, window), in order, until cancelled.
  template <typename Visit>
  void ForEach(const CancelToken& cancel, Visit visit) const {
    int64_t output = 0;
    std::vector<int32_t> offsets;
    std::array<int32_t, 3> listed = {0, 0, 0};
    for (const WindowSide z : sides[0]) {
      for (const WindowSide y : sides[1]) {
        const int64_t row = (z.first * sizes[1] + y.first) * sizes[2];
        for (const WindowSide x : sides[2]) {
          if (cancel.cancelled()) return;
          // Only the windows at the edges differ in shape from their neighbours.
          if (x.taps != listed[2] || y.taps != listed[1] || z.taps != listed[0]) {
            listed = {z.taps, y.taps, x.taps};
            ListOffsets(listed, offsets);
          }
          visit(output++, PoolingWindow{{z, y, x}, static_cast<int32_t>(row + x.first), offsets});
        }
      }
    }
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
