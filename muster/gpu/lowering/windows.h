// Windows that slide over images, for convolutions and pooling. Images are [batch, one to three
// spatial axes, channels].
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "muster/gpu/lowering/rules.h"

namespace muster::gpu::lowering {

struct WindowAxis {
  // The input under a tap of a window, which may lie on the padding.
  int64_t Position(int64_t window, int64_t tap) const {
    return window * stride + tap * dilation - padding;
  }
  bool Covers(int64_t window, int64_t tap) const;

  int64_t input;
  int64_t output;
  int64_t taps;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;  // Before the input.
};

// A value "by taps" is [batch, the output's spatial axes, the taps' axes, channels].
class Windows {
 public:
  // From TensorFlow's attributes. `taps` has a size for each spatial axis, and `strides` one for
  // each axis.
  static Windows OfTensorFlow(const Call& call, const Shape& input, const Shape& output,
                              std::span<const int64_t> taps, std::span<const int64_t> strides);

  // From the attributes of PyTorch's pooling ops.
  static Windows OfPyTorch(const Call& call, const Shape& input, const Shape& output);

  int spatial_rank() const { return static_cast<int>(axes_.size()); }
  Axes TapAxes() const { return AxisRange(1 + spatial_rank(), 1 + 2 * spatial_rank()); }

  // The elements of images by taps, with `fill` for the padding.
  Value Unfold(Value images, Operand fill = 0) const;

  // The transpose of Unfold: each pixel gets the sum over the taps that lie on it.
  Value Fold(Value by_taps) const;

  // A value with the shape of the output, to be broadcast against one by taps.
  Value ForEachTap(Value output) const;

  // The shape by taps.
  Shape ShapeOf(int64_t batch, int64_t channels) const;

  using TapTest = absl::FunctionRef<bool(const WindowAxis& axis, int64_t window, int64_t tap)>;

  // Whether the test passes along every axis, and for how many taps of each window it does. Both
  // are constants, to be broadcast against a value by taps.
  Value Mask(TapTest test) const;
  Value Count(TapTest test, DType dtype) const;

 private:
  explicit Windows(Program& program) : program_(&program) {}

  // Whether the windows have no fixed stride. Each then has a tap for every input, and covers some.
  bool adaptive() const { return axes_[0].stride == 0; }

  Program* program_;
  std::vector<WindowAxis> axes_;
};

inline bool Covers(const WindowAxis& axis, int64_t window, int64_t tap) {
  return axis.Covers(window, tap);
}

}  // namespace muster::gpu::lowering
