// The geometry of a window that slides over images, for convolutions and pooling. Images are
// [batch, height, width, channels].
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "muster/base/cancellation.h"
#include "muster/engine/kernel.h"

namespace muster::internal {

// Tap t of the window at position p lies on input Start(p) + t * dilation, or else on padding.
struct WindowAxis {
  int64_t input;
  int64_t output;
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t padding;  // Before the input.

  int64_t Start(int64_t position) const { return position * stride - padding; }

  // How many taps of the window at this position lie before input `limit`.
  int64_t TapsBefore(int64_t position, int64_t limit) const {
    const int64_t distance = limit - Start(position);
    return std::clamp<int64_t>(dilation == 1 ? distance : (distance + dilation - 1) / dilation, 0,
                               taps);
  }

  // The length of the padded input that the windows cover.
  int64_t Extent() const { return (output - 1) * stride + (taps - 1) * dilation + 1; }
};

// The taps of one window that lie on the image.
struct Taps {
  int64_t rows;
  int64_t columns;
  int64_t first_pixel;  // Counted from the start of the batch.
  int64_t pixels_down;
  int64_t pixels_across;
  int64_t first_tap;
  int64_t taps_down;

  int64_t count() const { return rows * columns; }

  // Calls visit(pixel, tap), row by row.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (int64_t y = 0; y < rows; ++y) {
      for (int64_t x = 0; x < columns; ++x) {
        visit(first_pixel + y * pixels_down + x * pixels_across, first_tap + y * taps_down + x);
      }
    }
  }
};

struct Window {
  int64_t batch;
  WindowAxis rows;
  WindowAxis columns;
  int64_t channels;  // Of the input.

  Shape InputShape() const { return {batch, rows.input, columns.input, channels}; }
  Shape OutputShape(int64_t depth) const { return {batch, rows.output, columns.output, depth}; }

  // The taps of all windows, with those on padding.
  double CountTaps() const {
    return static_cast<double>(batch) * static_cast<double>(rows.output * rows.taps) *
           static_cast<double>(columns.output * columns.taps);
  }

  // Calls visit(output pixel, taps) for each window of one image, in order, until cancelled.
  template <typename Visit>
  void ForEach(int64_t image, const CancelToken& cancel, Visit visit) const {
    Taps taps = {.pixels_down = rows.dilation * columns.input,
                 .pixels_across = columns.dilation,
                 .taps_down = columns.taps};
    int64_t pixel = image * rows.output * columns.output;
    for (int64_t y = 0; y < rows.output; ++y) {
      const int64_t top = rows.TapsBefore(y, 0);
      const int64_t row = image * rows.input + rows.Start(y) + top * rows.dilation;
      taps.rows = rows.TapsBefore(y, rows.input) - top;
      for (int64_t x = 0; x < columns.output && !cancel.cancelled(); ++x) {
        const int64_t left = columns.TapsBefore(x, 0);
        taps.columns = columns.TapsBefore(x, columns.input) - left;
        taps.first_pixel = row * columns.input + columns.Start(x) + left * columns.dilation;
        taps.first_tap = top * columns.taps + left;
        visit(pixel++, taps);
      }
    }
  }
};

// Four sizes, in the order of an image's axes.
using ImageSizes = std::array<int64_t, 4>;

// Checks that there are four, each positive and below 2^30.
absl::StatusOr<ImageSizes> ToImageSizes(std::span<const int64_t> sizes, std::string_view what);

// A node's `padding`, `explicit_paddings` and `dilations`.
class WindowOptions {
 public:
  // The `data_format` must be NHWC, which MoveChannelsLast has made of any NCHW.
  static absl::StatusOr<WindowOptions> Read(NodeInfo& node);

  // A window of `height` by `width` taps over images of shape `input`.
  absl::StatusOr<Window> Over(const Shape& input, int64_t height, int64_t width,
                              const ImageSizes& strides) const;

 private:
  absl::StatusOr<WindowAxis> OverAxis(const Shape& input, int axis, int64_t taps,
                                      int64_t stride) const;

  bool same_ = false;
  std::array<int64_t, 8> paddings_{};  // Before and after each axis.
  ImageSizes dilations_{};
};

}  // namespace muster::internal
