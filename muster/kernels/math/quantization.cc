// Rounding floats to the levels of a quantised range, as quantisation-aware training does.
#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/math/math_ops.h"
#include "muster/kernels/reductions/reducer.h"
#include "muster/kernels/support/arguments.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

struct Levels {
  float lowest;
  float highest;
};

// A range, moved so that zero is one of its levels. From 0 to 0 it gives zeros, and lets every
// gradient through.
class Grid {
 public:
  Grid(float min, float max, Levels levels) {
    if (min == 0 && max == 0) return;
    step_ = (max - min) / (levels.highest - levels.lowest);
    steps_per_unit_ = (levels.highest - levels.lowest) / (max - min);
    const float zero =
        std::round(std::clamp(levels.lowest - min / step_, levels.lowest, levels.highest));
    low_ = (levels.lowest - zero) * step_;
    high_ = (levels.highest - zero) * step_;
    zero_level_ = std::floor(-low_ * steps_per_unit_ + 0.5F);
  }

  float Round(float x) const {
    if (step_ == 0) return 0;
    const float above_low = std::max(std::min(x, high_), low_) - low_;
    return std::floor(above_low * steps_per_unit_ - zero_level_ + 0.5F) * step_;
  }

  bool Holds(float x) const { return x >= low_ && x <= high_; }
  bool IsBelow(float x) const { return x < low_; }
  bool IsAbove(float x) const { return x > high_; }

 private:
  float step_ = 0;
  float steps_per_unit_ = 0;
  float zero_level_ = 0;
  float low_ = -HUGE_VALF;
  float high_ = HUGE_VALF;
};

struct FakeQuant {
  // The grids take turns along the last axis.
  absl::StatusOr<std::vector<Grid>> ReadGrids(const KernelContext& context, const Tensor& x) const {
    if (!fixed.empty()) return fixed;
    const Tensor& min = context.input(context.num_inputs() - 2);
    const Tensor& max = context.input(context.num_inputs() - 1);
    if (per_channel) MUSTER_RETURN_IF_ERROR(ExpectMinRank(x, 1, "the inputs"));
    const Shape shape = per_channel ? Shape{x.shape().back()} : Shape();
    for (const Tensor* const end : {&min, &max}) {
      if (end->dtype() != DType::kFloat32 || end->shape() != shape) {
        return InvalidArgument("min and max must be float32", shape, ", but one is ",
                               end->TypeString());
      }
    }
    std::vector<Grid> grids;
    for (int64_t i = 0; i < min.size(); ++i)
      grids.emplace_back(min.data<float>()[i], max.data<float>()[i], levels);
    return grids;
  }

  absl::Status Forward(KernelContext& context) const {
    Tensor x = context.TakeInput(0);
    MUSTER_RETURN_IF_ERROR(ExpectDType(x, DType::kFloat32, "the inputs"));
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Grid> grids, ReadGrids(context, x));
    x.MakeUnique();
    for (float* next = x.mutable_data<float>(); next != x.data<float>() + x.size();) {
      for (const Grid& grid : grids) {
        *next = grid.Round(*next);
        ++next;
      }
    }
    return SetResult(context, std::move(x));
  }

  absl::Status Backward(KernelContext& context) const {
    Tensor gradient = context.TakeInput(0);
    const Tensor& x = context.input(1);
    MUSTER_RETURN_IF_ERROR(ExpectDType(x, DType::kFloat32, "the inputs"));
    MUSTER_RETURN_IF_ERROR(ExpectSameDType(gradient, x));
    MUSTER_RETURN_IF_ERROR(ExpectSameShape(gradient, x));
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Grid> grids, ReadGrids(context, x));
    MUSTER_ASSIGN_OR_RETURN(
        Tensor of_min,
        Tensor::Zeros(DType::kFloat32, per_channel ? Shape{std::ssize(grids)} : Shape()));
    Tensor of_max = of_min;
    for (Tensor* const tensor : {&gradient, &of_min, &of_max}) tensor->MakeUnique();
    for (int64_t i = 0; i < x.size(); ++i) {
      const int64_t channel = per_channel ? i % std::ssize(grids) : 0;
      const float value = x.data<float>()[i];
      float& passed = gradient.mutable_data<float>()[i];
      of_min.mutable_data<float>()[channel] +=
          passed * (grids[channel].IsBelow(value) ? 1.0F : 0.0F);
      of_max.mutable_data<float>()[channel] +=
          passed * (grids[channel].IsAbove(value) ? 1.0F : 0.0F);
      passed *= grids[channel].Holds(value) ? 1 : 0;
    }
    if (fixed.empty()) {
      context.SetOutput(1, std::move(of_min));
      context.SetOutput(2, std::move(of_max));
    }
    return SetResult(context, std::move(gradient));
  }

  absl::Status operator()(KernelContext& context) const {
    return backward ? Backward(context) : Forward(context);
  }

  Levels levels;
  bool per_channel;
  bool backward;
  std::vector<Grid> fixed;  // One, if attributes give the range.
};

absl::StatusOr<Kernel> MakeFakeQuant(NodeInfo& node) {
  const int bits = node.Get("num_bits", 8);
  if (bits < 2 || bits > 16) return InvalidArgument("num_bits must be from 2 to 16, but is ", bits);
  FakeQuant op = {
      {node.Get("narrow_range", false) ? 1.0F : 0.0F, static_cast<float>((1 << bits) - 1)},
      node.op().find("PerChannel") != std::string::npos,
      node.op().ends_with("Gradient")};
  if (node.op().find("Args") == std::string::npos) return op;
  const float min = node.Get("min", -6.0F);
  const float max = node.Get("max", 6.0F);
  if (!(min < max)) return InvalidArgument("min ", min, " must be less than max ", max);
  op.fixed.emplace_back(min, max, op.levels);
  return op;
}

// The ranges of QuantizeAndDequantize: one for a whole tensor, or one for each place along an axis.
struct Ranges {
  // With `given`, the ends are the last two inputs. Otherwise they are those of `x`.
  static absl::StatusOr<Ranges> Read(const KernelContext& context, const Tensor& x, int axis,
                                     bool given) {
    if (axis < -1 || axis >= x.rank()) {
      return InvalidArgument("axis must be -1 or an axis of ", x.shape(), ", but is ", axis);
    }
    Ranges ranges = {axis < 0 ? AxisSplit{1, 1, x.size()} : AxisSplit::Around(x.shape(), axis),
                     axis < 0 ? Shape() : Shape{x.dim(axis)}};
    for (const Reduction end : {Reduction::kMin, Reduction::kMax}) {
      Tensor& ends = end == Reduction::kMin ? ranges.min : ranges.max;
      if (!given) {
        MUSTER_ASSIGN_OR_RETURN(ends, Identities(end, x.dtype(), ranges.shape));
        continue;
      }
      ends = context.input(context.num_inputs() - (end == Reduction::kMin ? 2 : 1));
      if (ends.dtype() != x.dtype() || ends.shape() != ranges.shape) {
        return InvalidArgument("input_min and input_max must be ", x.dtype(), ranges.shape,
                               ", but one is ", ends.TypeString());
      }
    }
    return ranges;
  }

  int64_t Of(int64_t element) const { return element / split.inner % split.length; }

  AxisSplit split;
  Shape shape;
  Tensor min;
  Tensor max;
};

// Scales a range until one of its ends is a level's, and rounds to the levels.
struct SymmetricQuantizer {
  template <typename T>
  T Round(T x, T min, T max) const {
    const auto lowest = static_cast<T>(lowest_level);
    const auto highest = static_cast<T>(highest_level);
    constexpr T kAnyScale = std::numeric_limits<T>::max();
    const T by_min = lowest * min > 0 ? lowest / min : kAnyScale;
    const T by_max = highest * max > 0 ? highest / max : kAnyScale;
    const T step = by_min < by_max ? min / lowest : max / highest;
    (by_min < by_max ? max : min) = (by_min < by_max ? highest : lowest) * step;
    const T scaled = (given ? std::max(std::min(x, max), min) : x) * std::min(by_min, by_max);
    return (half_up ? std::floor(scaled + T(0.5)) : std::rint(scaled)) * step;
  }

  absl::Status operator()(KernelContext& context) const {
    Tensor x = context.TakeInput(0);
    MUSTER_ASSIGN_OR_RETURN(Ranges ranges, Ranges::Read(context, x, axis, given));
    x.MakeUnique();
    return Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
      const std::span<T> values = x.mutable_values<T>();
      for (int64_t i = 0; i < x.size() && !given; ++i) {
        T& min = ranges.min.mutable_data<T>()[ranges.Of(i)];
        T& max = ranges.max.mutable_data<T>()[ranges.Of(i)];
        min = std::min(min, values[i]);
        max = std::max(max, values[i]);
      }
      for (int64_t i = 0; i < x.size(); ++i) {
        const T min = ranges.min.data<T>()[ranges.Of(i)];
        const T max = ranges.max.data<T>()[ranges.Of(i)];
        if (given && axis < 0 && !(min <= max)) {
          return InvalidArgument("input_min ", min, " is above input_max ", max);
        }
        values[i] = Round(values[i], min, max);
      }
      return SetResult(context, std::move(x));
    });
  }

  int64_t lowest_level;
  int64_t highest_level;
  bool given;
  bool half_up;
  int axis;
};

absl::StatusOr<Kernel> MakeSymmetricQuantizer(NodeInfo& node) {
  const bool is_signed = node.Get("signed_input", true);
  const int bits = node.Get("num_bits", 8);
  if (bits < 1 || bits > (is_signed ? 61 : 62)) {
    return InvalidArgument("num_bits is out of range: ", bits);
  }
  const auto mode = node.Get<std::string>("round_mode", "HALF_TO_EVEN");
  if (mode != "HALF_TO_EVEN" && mode != "HALF_UP") {
    return InvalidArgument("unknown round_mode ", Quote(mode));
  }
  const int64_t highest = (int64_t{1} << (is_signed ? bits - 1 : bits)) - 1;
  const int64_t lowest = is_signed ? -highest - (node.Get("narrow_range", false) ? 0 : 1) : 0;
  return SymmetricQuantizer{lowest, highest, node.Get("range_given", false), mode == "HALF_UP",
                            node.Get("axis", -1)};
}

// Passes the gradient of each value that is within its range. That of the range is zero.
absl::Status SymmetricQuantizerGradient(KernelContext& context, int axis) {
  Tensor gradient = context.TakeInput(0);
  const Tensor& x = context.input(1);
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(gradient, x));
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(gradient, x));
  MUSTER_ASSIGN_OR_RETURN(const Ranges ranges, Ranges::Read(context, x, axis, /*given=*/true));
  gradient.MakeUnique();
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
    for (int64_t i = 0; i < x.size(); ++i) {
      const bool within = x.data<T>()[i] >= ranges.min.data<T>()[ranges.Of(i)] &&
                          x.data<T>()[i] <= ranges.max.data<T>()[ranges.Of(i)];
      gradient.mutable_data<T>()[i] *= within ? 1 : 0;
    }
  }));
  MUSTER_ASSIGN_OR_RETURN(const Tensor zeros, Tensor::Zeros(x.dtype(), ranges.shape));
  context.SetOutput(1, zeros);
  context.SetOutput(2, zeros);
  return SetResult(context, std::move(gradient));
}

}  // namespace

void AddQuantizationOps(OpTable& ops) {
  for (const char* const name : {"QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4"}) {
    ops.Add(name, "input, input_min, input_max -> output", MakeSymmetricQuantizer);
  }
  ops.Add("QuantizeAndDequantizeV4Grad",
          "gradients, input, input_min, input_max -> input_backprop, input_min_backprop, "
          "input_max_backprop",
          WithAttr(SymmetricQuantizerGradient, "axis", -1));
  ops.Add("FakeQuantWithMinMaxArgs", "inputs -> outputs", MakeFakeQuant);
  ops.Add("FakeQuantWithMinMaxArgsGradient", "gradients, inputs -> backprops", MakeFakeQuant);
  for (const std::string name : {"FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"}) {
    ops.Add(name, "inputs, min, max -> outputs", MakeFakeQuant);
    ops.Add(
        name + "Gradient",
        "gradients, inputs, min, max -> backprops_wrt_input, backprop_wrt_min, backprop_wrt_max",
        MakeFakeQuant);
  }
}

}  // namespace muster::internal
