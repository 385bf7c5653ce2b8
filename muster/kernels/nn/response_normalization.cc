// Local response normalisation, which divides each channel by the energy of its neighbours.
#include <algorithm>
#include <cmath>
#include <utility>

#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

struct Neighborhood {
  // The elements near element `i`, in a tensor with this many channels.
  std::pair<int64_t, int64_t> Around(int64_t i, int64_t channels) const {
    const int64_t channel = i % channels;
    return {i - std::min(radius, channel), i + std::min(radius, channels - 1 - channel) + 1};
  }

  template <typename T>
  T Energy(const T* x, int64_t i, int64_t channels) const {
    T squares = 0;
    for (auto [j, end] = Around(i, channels); j < end; ++j) squares += x[j] * x[j];
    return bias + alpha * squares;
  }

  int64_t radius;
  float bias;
  float alpha;
  float beta;
};

absl::Status Normalize(KernelContext& context, const Neighborhood& near) {
  const Tensor& x = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectRank(x, 4, "the input"));
  Tensor y = Tensor::Like(x);
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
    for (int64_t i = 0; i < x.size(); ++i) {
      const T energy = near.Energy(x.data<T>(), i, x.dim(3));
      y.mutable_data<T>()[i] = x.data<T>()[i] * std::pow(energy, -near.beta);
    }
  }));
  return SetResult(context, std::move(y));
}

absl::Status Gradient(KernelContext& context, const Neighborhood& near) {
  const Tensor& dy = context.input(0);
  const Tensor& x = context.input(1);
  const Tensor& y = context.input(2);
  MUSTER_RETURN_IF_ERROR(ExpectRank(x, 4, "the input"));
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(x, dy));
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(x, y));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(x.dtype(), x.shape()));
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, x.dtype(), [&]<typename T>() {
    T* const dx = out.mutable_data<T>();
    for (int64_t i = 0; i < x.size(); ++i) {
      const T energy = near.Energy(x.data<T>(), i, x.dim(3));
      dx[i] += dy.data<T>()[i] * std::pow(energy, -near.beta);
      const T slope = -2 * near.alpha * near.beta * dy.data<T>()[i] * y.data<T>()[i] / energy;
      for (auto [j, end] = near.Around(i, x.dim(3)); j < end; ++j) dx[j] += slope * x.data<T>()[j];
    }
  }));
  return SetResult(context, std::move(out));
}

KernelFactory WithNeighborhood(decltype(&Normalize) run) {
  return [run](NodeInfo& node) -> absl::StatusOr<Kernel> {
    const Neighborhood near = {node.Get<int64_t>("depth_radius", 5), node.Get("bias", 1.0F),
                               node.Get("alpha", 1.0F), node.Get("beta", 0.5F)};
    if (near.radius < 0) return InvalidArgument("depth_radius is negative: ", near.radius);
    return Widening(Arithmetic::kFloats, AllInputs(node),
                    [run, near](KernelContext& context) { return run(context, near); });
  };
}

}  // namespace

void AddResponseNormalizationOps(OpTable& ops) {
  ops.Add("LRN", "input -> output", WithNeighborhood(Normalize));
  ops.Add("LRNGrad", "input_grads, input_image, output_image -> output",
          WithNeighborhood(Gradient));
}

}  // namespace muster::internal
