// Pooling and its gradients, as TensorFlow and as PyTorch define them.
#include "muster/gpu/lowering/windows.h"

namespace muster::gpu::lowering {
namespace {

using enum Function;

// The ops whose names end in V2 take the window in their last two inputs.
std::vector<int64_t> WindowSizes(const Call& c) {
  return c.op().ends_with("V2") ? c.Integers(-2) : c.GetIntegers("ksize");
}

Windows PoolWindows(const Call& c, const Shape& input, const Shape& output) {
  if (c.op().starts_with("Torch")) return Windows::OfPyTorch(c, input, output);
  const std::vector<int64_t> sizes = WindowSizes(c);
  const auto strides = c.op().ends_with("V2") ? c.Integers(-1) : c.GetIntegers("strides");
  return Windows::OfTensorFlow(c, input, output, std::span(sizes).subspan(1), strides);
}

// The number of each tap within its window.
Value TapNumbers(const Windows& windows, Value by_taps) {
  Value number = Filled(by_taps.program(), DType::kInt32, {}, 0);
  for (const int axis : windows.TapAxes()) {
    number = number * by_taps.dim(axis) + Positions(by_taps, axis);
  }
  return number;
}

// Among the candidates of each window, the one whose order is least.
Value FirstOf(const Windows& windows, Value candidates, Value order) {
  const Value ranks = Select(candidates & windows.Mask(Covers), order, kInfinity);
  return Equal(order, Reduce(kMin, ranks, windows.TapAxes()));
}

// TensorFlow passes over NaN.
Value LargestNumber(const Windows& windows, Value x) {
  const Value taps = windows.Unfold(x, -kInfinity);
  return Reduce(kMax, Select(IsNan(taps), -kInfinity, taps), windows.TapAxes());
}

Value MaxPool(const Call& c) {
  const Value x = c[0];
  if (const int64_t run = WindowSizes(c).back(); run > 1) {
    const Value runs = Reshape(x, {x.size() / run, run});
    return Reduce(kMax, Select(runs > Lowest(x), runs, Lowest(x)), {1});
  }
  return Max(LargestNumber(PoolWindows(c, x.shape(), c.shape()), x), Lowest(x));
}

// The first of equals takes the gradient, and so does a NaN that comes first in its window.
Value MaxPoolGradient(const Call& c) {
  const Windows windows = PoolWindows(c, c.shape(), c[2].shape());
  const Value taps = windows.Unfold(c[0], -kInfinity);
  const Value comes_first = windows.Mask([](const WindowAxis& axis, int64_t window, int64_t tap) {
    return !axis.Covers(window, tap - 1);
  });
  const Value candidates = Equal(taps, LargestNumber(windows, c[0])) | (IsNan(taps) & comes_first);
  const Value wins = FirstOf(windows, candidates, TapNumbers(windows, taps));
  return windows.Fold(Select(wins, windows.ForEachTap(c[2]), 0));
}

// With volumes, every element that is about the largest takes the gradient.
Value MaxPool3DGradient(const Call& c) {
  constexpr float kTie = 1e-5F;
  const Windows windows = PoolWindows(c, c.shape(), c[2].shape());
  const Value wins = Abs(windows.Unfold(c[0]) - windows.ForEachTap(c[1])) < kTie;
  return windows.Fold(Select(wins, windows.ForEachTap(c[2]), 0));
}

struct Greatest {
  // In PyTorch the first of equal values wins, and a NaN beats all that come before it.
  Greatest(const Windows& windows, Value x)
      : taps(windows.Unfold(x, -kInfinity)),
        value(Reduce(kMax, taps, windows.TapAxes())),
        wins(FirstOf(windows, Equal(taps, value) | IsNan(taps),
                     Select(IsNan(taps), ~TapNumbers(windows, taps), TapNumbers(windows, taps)))) {}

  Value taps;
  Value value;
  Value wins;
};

Values TorchMaxPool(const Call& c) {
  const Value x = c[0];
  const Windows windows = PoolWindows(c, x.shape(), c.shape());
  const Greatest greatest(windows, x);
  Shape image = x.shape();
  image.front() = image.back() = 1;
  const Value pixels(c.program(), c.program().Iota(DType::kInt64, *image.ElementCount()));
  const Value chosen = Select(greatest.wins, windows.Unfold(Reshape(pixels, image)), 0);
  return {greatest.value, Sum(chosen, windows.TapAxes())};
}

Value TorchMaxPoolGradient(const Call& c) {
  const Windows windows = PoolWindows(c, c.shape(), c[1].shape());
  const Greatest greatest(windows, c[0]);
  Value gradient = windows.ForEachTap(c[1]);
  if (c.Get<bool>("through_relu")) gradient = Select(greatest.value <= 0, 0, gradient);
  return windows.Fold(Select(greatest.wins, gradient, 0));
}

// What an average divides the sum of each window by.
Value Divisor(const Call& c, const Windows& windows) {
  if (const auto fixed = c.Get<int64_t>("divisor"); fixed != 0) {
    return Filled(c.program(), c.dtype(), {}, static_cast<double>(fixed));
  }
  const auto counts = [&](const WindowAxis& axis, int64_t window, int64_t tap) {
    if (axis.stride == 0 || !c.Get<bool>("count_padding")) return axis.Covers(window, tap);
    return axis.Position(window, tap) < axis.input + axis.padding;
  };
  const Value count = windows.Count(counts, c.dtype());
  return c.op().starts_with("Torch") ? Max(count, 1) : count;
}

Value AveragePool(const Call& c) {
  const Windows windows = PoolWindows(c, c[0].shape(), c.shape());
  return Sum(windows.Unfold(c[0]), windows.TapAxes()) / Divisor(c, windows);
}

Value AveragePoolGradient(const Call& c, Value dy) {
  const Windows windows = PoolWindows(c, c.shape(), dy.shape());
  return windows.Fold(windows.ForEachTap(dy) / Divisor(c, windows));
}

}  // namespace

Rules PoolingRules() {
  return {
      {"MaxPool MaxPoolV2 MaxPool3D", MaxPool},
      {"MaxPoolGrad MaxPoolGradV2", MaxPoolGradient},
      {"MaxPool3DGrad", MaxPool3DGradient},
      {"TorchMaxPool", TorchMaxPool},
      {"TorchMaxPoolGrad", TorchMaxPoolGradient},
      {"AvgPool AvgPool3D TorchAvgPool", AveragePool},
      {"AvgPoolGrad AvgPool3DGrad", [](const Call& c) { return AveragePoolGradient(c, c[1]); }},
      {"TorchAvgPoolGrad", [](const Call& c) { return AveragePoolGradient(c, c[0]); }},
  };
}

}  // namespace muster::gpu::lowering
