// A sparse linear map along one axis, which serves every mode of interpolation and of padding. Row
// r of `indices` and `weights` says which positions make up position r, and with what weights. With
// `transposed`, it says where position r goes, which gives the gradient.

#include <cstdint>
#include <utility>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/products/product.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/torch/torch_ops.h"

namespace muster::internal {
namespace {

enum Input : uint8_t { kValues, kWeights, kPositions, kSize };

// For one position along all axes before the resampled one. `y` starts at zero.
template <typename T>
void AddTaps(const Tensor& indices, const T* weights, bool transposed, int64_t inner, const T* x,
             T* y) {
  const int64_t taps = indices.dim(1);
  const int64_t* const positions = indices.data<int64_t>();
  for (int64_t row = 0; row < indices.dim(0); ++row) {
    for (int64_t tap = row * taps; tap < (row + 1) * taps; ++tap) {
      const T weight = weights[tap];
      const T* const from = x + (transposed ? row : positions[tap]) * inner;
      T* const to = y + (transposed ? positions[tap] : row) * inner;
      MUSTER_INDEPENDENT_ITERATIONS
      for (int64_t j = 0; j < inner; ++j) to[j] += weight * from[j];
    }
  }
}

absl::Status CheckTaps(const Tensor& indices, const Tensor& weights, int64_t rows, int64_t limit) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(indices, DType::kInt64, "the indices"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(indices, 2, "the indices"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(indices, {rows, indices.dim(1)}, "the indices"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(weights, indices.shape(), "the weights"));
  for (const int64_t index : indices.values<int64_t>()) {
    if (index < 0 || index >= limit) {
      return InvalidArgument("the index ", index, " is outside the range [0, ", limit, ")");
    }
  }
  return absl::OkStatus();
}

absl::Status Resample(KernelContext& context, int64_t given_axis, bool transposed) {
  const Tensor& x = context.input(kValues);
  const Tensor& weights = context.input(kWeights);
  const Tensor& indices = context.input(kPositions);
  MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given_axis, x.rank()));
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, ReadInteger(context.input(kSize), "the size"));
  MUSTER_RETURN_IF_ERROR(transposed ? CheckTaps(indices, weights, x.dim(axis), size)
                                    : CheckTaps(indices, weights, size, x.dim(axis)));
  Shape shape = x.shape();
  shape[axis] = size;
  MUSTER_ASSIGN_OR_RETURN(Tensor y, Tensor::Zeros(x.dtype(), std::move(shape)));
  if (y.size() == 0 || indices.size() == 0) return SetResult(context, std::move(y));

  const int64_t outer = CountOf(x.shape(), 0, axis);
  const int64_t inner = CountFrom(x.shape(), axis + 1);
  const double operations = kOperationsOfElement * static_cast<double>(outer * inner) *
                            static_cast<double>(indices.size());
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
    return ForEachTile(RunOf(context), outer, operations, [&](int64_t i) {
      RunVectorized<T>([&] {
        AddTaps(indices, weights.data<T>(), transposed, inner,
                x.data<T>() + i * x.dim(axis) * inner, y.mutable_data<T>() + i * size * inner);
      });
    });
  }));
  return SetResult(context, std::move(y));
}

Kernel MakeResample(NodeInfo& node) {
  return Widening(Arithmetic::kFloats, {kValues, kWeights},
                  [axis = node.Get<int64_t>("axis"), transposed = node.Get("transposed", false)](
                      KernelContext& context) { return Resample(context, axis, transposed); });
}

}  // namespace

void AddTorchResampleOps(OpTable& ops) {
  ops.Add("TorchResample", "values, weights, indices, size -> output", MakeResample,
          {.shape_inputs = {kSize}, .expands = true});
}

}  // namespace muster::internal
