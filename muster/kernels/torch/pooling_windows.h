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
  std::array<int64_t, 3> steps;  // In pixels, from one tap to the next.

  // Calls visit(pixel), in row-major order.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (int32_t z = 0; z < sides[0].taps; ++z) {
      for (int32_t y = 0; y < sides[1].taps; ++y) {
        const int64_t row = first_pixel + z * steps[0] + y * steps[1];
        for (int32_t x = 0; x < sides[2].taps; ++x) visit(row + x * steps[2]);
      }
    }
  }
};

// All the windows over one image. Images of fewer than three axes get leading axes of size 1.
struct PoolingWindows {
  int64_t channels = 0;
  int64_t input_pixels = 0;
  int64_t output_pixels = 0;
  std::array<int64_t, 3> sizes = {1, 1, 1};  // Of the image.
  std::array<int64_t, 3> steps = {0, 0, 0};
  std::array<std::vector<WindowSide>, 3> sides;

  // Whether each pixel lies in exactly one window.
  bool ArePartition() const;

  // Calls visit(output pixel, window), in order, until cancelled.
  template <typename Visit>
  void ForEach(const CancelToken& cancel, Visit visit) const {
    int64_t output = 0;
    for (const WindowSide z : sides[0]) {
      for (const WindowSide y : sides[1]) {
        const int64_t row = (z.first * sizes[1] + y.first) * sizes[2];
        for (const WindowSide x : sides[2]) {
          if (cancel.cancelled()) return;
          visit(output++, PoolingWindow{{z, y, x}, static_cast<int32_t>(row + x.first), steps});
        }
      }
    }
  }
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
