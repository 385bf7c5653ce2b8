// Rounding floats to the levels of a quantised range, as quantisation-aware training does.
#include <algorithm>
#include <cmath>
#include <vector>

#include "muster/kernels/internal/arguments.h"
#include "muster/kernels/math/math_ops.h"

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

}  // namespace

void AddQuantizationOps(OpTable& ops) {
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
