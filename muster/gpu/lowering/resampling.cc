// Linear maps along single axes: resizing, the gradient of mirroring, and PyTorch's interpolation.
#include "muster/gpu/lowering/rules.h"

namespace muster::gpu::lowering {
namespace {

Tensor IdentityMatrix(int64_t size, const Shape& shape) {
  absl::StatusOr<Tensor> identity = Tensor::Zeros(DType::kFloat32, shape);
  if (!identity.ok()) throw Refusal{identity.status()};
  for (int64_t i = 0; i < size; ++i) identity->mutable_data<float>()[i * (size + 1)] = 1;
  return *std::move(identity);
}

// `x` as [the axes before, the axis, the axes after].
Value Around(Value x, int axis) {
  const Shape shape = x.shape();
  return Reshape(x, {CountOf(shape, 0, axis), shape[axis], CountOf(shape, axis + 1, x.rank())});
}

// Row i of `responses` is what the op makes of a 1 at position i of the axis.
Value MapAxis(Value x, int axis, const Tensor& responses) {
  Shape shape = x.shape();
  shape[axis] = responses.dim(1);
  const Value matrix = Reshape(Constant(x.program(), responses), {x.dim(axis), shape[axis]});
  return Reshape(Product(SwapAxes(Cast(matrix, x.dtype()), 0, 1), Around(x, axis)), shape);
}

// The op's own kernel resizes images of one column, which gives the weights along one axis.
Value Resize(const Call& c) {
  Value x = Cast(c[0], IsFloating(c.dtype()) ? c.dtype() : DType::kFloat32);
  for (const int axis : {1, 2}) {
    const int64_t from = x.dim(axis);
    const int64_t to = c.shape()[axis];
    const Tensor size = c.op() == "ResizeBilinearGrad"
                            ? *Tensor::Zeros(DType::kFloat32, {from, to, 1, 1})
                            : Tensor::Vector<int32_t>({static_cast<int32_t>(to), 1});
    x = MapAxis(x, axis, c.RunOnCpu({IdentityMatrix(from, {from, from, 1, 1}), size}));
  }
  return Cast(x, c.dtype());
}

Value MirrorPadGradient(const Call& c) {
  const std::vector<int64_t> paddings = c.Integers(1);
  Value x = c[0];
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.dim(axis);
    if (size == c.shape()[axis]) continue;
    const auto margins = std::span(paddings).subspan(2 * static_cast<size_t>(axis), 2);
    const Tensor of_rows =
        *Tensor::Vector<int64_t>({0, 0, margins[0], margins[1]}).Reshaped({2, 2});
    x = MapAxis(x, axis, c.RunOnCpu({IdentityMatrix(size, {size, size}), of_rows}));
  }
  return x;
}

// Row r of the indices and weights says which positions make up position r, or where it goes.
Value TorchResample(const Call& c) {
  const int axis = c[0].Axis(c.Get<int64_t>("axis"));
  const Value x = Around(c[0], axis);
  const Value weights = Expand(c[1], 2);
  const Shape by_taps = {x.dim(0), weights.dim(0), weights.dim(1), x.dim(2)};
  if (!c.Get<bool>("transposed")) {
    const Value taps = TakeAlong(x, CheckedIndices(c, c[2], x.dim(1)), 1);
    return Sum(Reshape(taps, by_taps) * weights, {2});
  }
  const Value zeros = Around(c.Filled(0), axis);
  const Value indices = Reshape(CheckedIndices(c, c[2], zeros.dim(1)), {1, weights.size()});
  return Scatter(Function::kAdd, zeros, Broadcast(indices, {x.dim(0), weights.size()}),
                 Reshape(Expand(x, 2) * weights, {x.dim(0), weights.size(), x.dim(2)}));
}

}  // namespace

Rules ResamplingRules() {
  return {
      {"ResizeBilinear ResizeBilinearGrad ResizeNearestNeighborGrad", Resize},
      {"MirrorPadGrad", MirrorPadGradient},
      {"TorchResample", TorchResample},
  };
}

}  // namespace muster::gpu::lowering
