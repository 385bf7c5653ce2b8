#include "muster/gpu/lowering/windows.h"

#include <algorithm>

namespace muster::gpu::lowering {

bool WindowAxis::Covers(int64_t window, int64_t tap) const {
  // Adaptive windows divide the axis as evenly as they can.
  if (stride == 0) return tap >= window * input / output && tap * output < (window + 1) * input;
  return tap >= 0 && Position(window, tap) >= 0 && Position(window, tap) < input;
}

Windows Windows::OfTensorFlow(const Call& call, const Shape& input, const Shape& output,
                              std::span<const int64_t> taps, std::span<const int64_t> strides) {
  const auto dilations = call.GetIntegers("dilations", std::vector<int64_t>(input.size(), 1));
  const auto padding = call.Get<std::string>("padding");
  Windows windows(call.program());
  for (int i = 1; i < input.rank() - 1; ++i) {
    WindowAxis axis = {input[i], output[i], taps[i - 1], strides[i], dilations[i]};
    if (padding == "EXPLICIT") {
      axis.padding = call.GetIntegers("explicit_paddings")[2 * static_cast<size_t>(i)];
    }
    if (padding == "SAME") {
      const int64_t extent = axis.Position(axis.output - 1, axis.taps - 1) + 1;
      axis.padding = std::max<int64_t>(extent - axis.input, 0) / 2;
    }
    windows.axes_.push_back(axis);
  }
  return windows;
}

Windows Windows::OfPyTorch(const Call& call, const Shape& input, const Shape& output) {
  const int rank = input.rank() - 2;
  const auto taps = call.GetIntegers("ksize");
  const auto strides = call.GetIntegers("strides", taps);
  const auto dilations = call.GetIntegers("dilations", std::vector<int64_t>(rank, 1));
  const auto padding = call.GetIntegers("padding", std::vector<int64_t>(rank, 0));
  const bool divides = std::ranges::all_of(
      AxisRange(1, rank + 1), [&](int i) { return output[i] > 0 && input[i] % output[i] == 0; });
  Windows windows(call.program());
  for (int i = 0; i < rank; ++i) {
    const int64_t from = input[i + 1];
    const int64_t to = output[i + 1];
    if (!taps.empty()) {
      windows.axes_.push_back({from, to, taps[i], strides[i], dilations[i], padding[i]});
    } else if (divides) {
      windows.axes_.push_back({from, to, from / to, from / to});
    } else {
      windows.axes_.push_back({from, to, from, /*stride=*/0});
    }
  }
  return windows;
}

Shape Windows::ShapeOf(int64_t batch, int64_t channels) const {
  Shape shape = {batch};
  for (const WindowAxis& axis : axes_) shape.push_back(axis.output);
  for (const WindowAxis& axis : axes_) shape.push_back(axis.taps);
  shape.push_back(channels);
  return shape;
}

Value Windows::Unfold(Value images, Operand fill) const {
  const int rank = spatial_rank();
  std::vector<AxisMap> maps = IdentityMaps(2 * rank + 2);
  maps.erase(maps.begin() + 1 + rank, maps.end() - 1);
  for (int i = 0; i < rank; ++i) {
    AxisMap& map = maps[1 + i];
    map.offset = -axes_[i].padding;
    map.steps[1 + i] = axes_[i].stride;
    map.steps[1 + rank + i] = axes_[i].dilation;
  }
  const Value by_taps = View(images, ShapeOf(images.dim(0), images.dim(-1)), maps, fill);
  return adaptive() ? Select(Mask(Covers), by_taps, fill) : by_taps;
}

Value Windows::Fold(Value by_taps) const {
  const int rank = spatial_rank();
  const Value full = Broadcast(by_taps, ShapeOf(by_taps.dim(0), by_taps.dim(-1)));
  if (adaptive()) return Sum(Select(Mask(Covers), full, 0), AxisRange(1, 1 + rank));

  // Windows that lie side by side need no sum, which lets the result be fused into its readers.
  if (std::ranges::all_of(axes_, [](auto a) { return a.stride == a.taps && a.dilation == 1; })) {
    Axes order = {0};
    Shape tiled = {full.dim(0)};
    Shape images = tiled;
    std::vector<AxisMap> maps = IdentityMaps(rank + 2);
    for (int i = 0; i < rank; ++i) {
      order.insert(order.end(), {1 + i, 1 + rank + i});
      tiled.push_back(axes_[i].output * axes_[i].taps);
      images.push_back(axes_[i].input);
      maps[1 + i].offset = axes_[i].padding;
    }
    order.push_back(2 * rank + 1);
    tiled.push_back(full.dim(-1));
    images.push_back(full.dim(-1));
    return View(Reshape(Transpose(full, order), tiled), images, maps);
  }

  Shape shape = full.shape();
  std::vector<AxisMap> maps = IdentityMaps(2 * rank + 2);
  for (int i = 0; i < rank; ++i) {
    shape[1 + i] = axes_[i].input;
    AxisMap& window = maps[1 + i];
    window.offset = axes_[i].padding;
    window.steps[1 + rank + i] = -axes_[i].dilation;
    window.divisor = axes_[i].stride;
  }
  return Sum(View(full, shape, maps), TapAxes());
}

Value Windows::ForEachTap(Value output) const {
  Shape shape = output.shape();
  shape.insert(shape.end() - 1, axes_.size(), 1);
  return Reshape(output, shape);
}

Value Windows::Mask(TapTest test) const {
  const int rank = spatial_rank();
  Value mask = Filled(*program_, DType::kBool, {}, 1);
  for (int i = 0; i < rank; ++i) {
    Shape shape;
    shape.resize(2 * rank + 2, 1);
    shape[1 + i] = axes_[i].output;
    shape[1 + rank + i] = axes_[i].taps;
    Tensor passes = *Tensor::Allocate(DType::kBool, shape);
    for (int64_t j = 0; j < passes.size(); ++j) {
      passes.mutable_data<bool>()[j] = test(axes_[i], j / axes_[i].taps, j % axes_[i].taps);
    }
    mask = mask & Constant(*program_, passes);
  }
  return mask;
}

Value Windows::Count(TapTest test, DType dtype) const {
  Value product = Filled(*program_, dtype, {}, 1);
  for (int i = 0; i < spatial_rank(); ++i) {
    std::vector<int32_t> counts(axes_[i].output);
    for (int64_t window = 0; window < axes_[i].output; ++window) {
      for (int64_t tap = 0; tap < axes_[i].taps; ++tap) {
        counts[window] += test(axes_[i], window, tap) ? 1 : 0;
      }
    }
    const Value along_axis = Cast(Constant(*program_, Tensor::Vector<int32_t>(counts)), dtype);
    product = product * Along(along_axis, 1 + i, 2 * spatial_rank() + 2);
  }
  return product;
}

}  // namespace muster::gpu::lowering
