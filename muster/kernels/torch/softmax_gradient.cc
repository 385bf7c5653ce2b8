// The gradient of softmax along the last axis, or of its logarithm, from the op's own output.

#include <algorithm>
#include <vector>

#include "muster/kernels/nn/channels.h"
#include "muster/kernels/products/overwritten.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/torch/float_functions.h"
#include "muster/kernels/torch/torch_ops.h"

namespace muster::internal {
namespace {

// Short rows have their exponentials taken together, so that those fill whole vectors.
constexpr int64_t kElementsOfBlock = 4096;

template <typename T>
void SoftmaxGradRows(int64_t size, int64_t classes, const T* dy, const T* y, T* dx) {
  for (int64_t row = 0; row < size; row += classes) {
    const T mean = Channels::SumOf<T>(classes, [=](int64_t j) { return dy[row + j] * y[row + j]; });
    MUSTER_INDEPENDENT_ITERATIONS
    for (int64_t j = row; j < row + classes; ++j) dx[j] = y[j] * (dy[j] - mean);
  }
}

template <typename T>
void LogSoftmaxGradRows(int64_t size, int64_t classes, const T* dy, const T* y, T* dx) {
  const int64_t block = std::min(size, std::max<int64_t>(kElementsOfBlock / classes, 1) * classes);
  std::vector<T> probabilities(block);
  for (int64_t row = 0; row < size; row += classes) {
    if (row % block == 0) ExpRow(y + row, probabilities.data(), std::min(block, size - row));
    const T* const p = probabilities.data() + row % block;
    const T sum = Channels::SumOf<T>(classes, [=](int64_t j) { return dy[row + j]; });
    MUSTER_INDEPENDENT_ITERATIONS
    for (int64_t j = 0; j < classes; ++j) dx[row + j] = dy[row + j] - p[j] * sum;
  }
}

absl::Status SoftmaxGrad(KernelContext& context, bool logarithm) {
  const Tensor& y = context.input(1);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(y, 1, "the output"));
  MUSTER_RETURN_IF_ERROR(ExpectShape(context.input(0), y.shape(), "the gradient"));
  Overwritten gradient(context.TakeInput(0));
  if (y.size() == 0) return gradient.MoveTo(context);
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, y.dtype(), [&]<typename T>() {
    const T* const dy = gradient.input().data<T>();
    T* const dx = gradient.output().mutable_data<T>();
    RunVectorized<T>([&] {
      if (logarithm) {
        LogSoftmaxGradRows(y.size(), y.shape().back(), dy, y.data<T>(), dx);
      } else {
        SoftmaxGradRows(y.size(), y.shape().back(), dy, y.data<T>(), dx);
      }
    });
  }));
  return gradient.MoveTo(context);
}

Kernel MakeSoftmaxGrad(NodeInfo& node) {
  return Widening(Arithmetic::kFloats, {0, 1},
                  [logarithm = node.Get("log", false)](KernelContext& context) {
                    return SoftmaxGrad(context, logarithm);
                  });
}

}  // namespace

void AddTorchSoftmaxOps(OpTable& ops) {
  ops.Add("TorchSoftmaxGrad", "gradient, output -> logits_gradient", MakeSoftmaxGrad);
}

}  // namespace muster::internal
