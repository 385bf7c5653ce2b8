#include <utility>
#include <vector>

#include "muster/kernels/nn/channels.h"
#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/products/overwritten.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

absl::StatusOr<Kernel> MakeBiasAdd(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const bool channels_first, ReadChannelsFirst(node));
  return Widening(Arithmetic::kSums, {0, 1}, [channels_first](KernelContext& context) {
    MUSTER_RETURN_IF_ERROR(ExpectMinRank(context.input(0), 2, "the value"));
    const Channels channels(context.input(0).shape(), channels_first);
    const Tensor& bias = context.input(1);
    MUSTER_RETURN_IF_ERROR(ExpectOneForEachChannel(bias, channels.count, "the bias"));
    Overwritten value(context.TakeInput(0));
    MUSTER_RETURN_IF_ERROR(Dispatch(kSumTypes, bias.dtype(), [&]<typename T>() {
      channels.Map(value.output().mutable_data<T>(),
                   [x = value.input().data<T>(), b = bias.data<T>()](int64_t i, int64_t c) {
                     return x[i] + b[c];
                   });
    }));
    return value.MoveTo(context);
  });
}

// A row of a few channels fills no vector, and each row's additions would wait for those of the row
// before. So several rows are summed side by side, as if they were one long row.
template <typename T>
void SumEachChannel(const Channels& channels, const T* values, T* sums) {
  const auto sum = [](const Channels& all, const T* from, T* to) {
    all.Sum(to, [from](int64_t i, int64_t /*channel*/) { return from[i]; });
  };
  constexpr int64_t kLongRow = 128;
  constexpr int64_t kRowsTogether = 32;
  const int64_t count = channels.count;
  if (channels.inner != 1 || count >= kLongRow || channels.outer < 4 * kRowsTogether) {
    return sum(channels, values, sums);
  }
  const int64_t length = kRowsTogether * count;
  const int64_t long_rows = channels.outer / kRowsTogether;
  std::vector<T> parts(length);
  sum(Channels({long_rows, length}, false), values, parts.data());
  parts.insert(parts.end(), values + long_rows * length, values + channels.outer * count);
  sum(Channels({std::ssize(parts) / count, count}, false), parts.data(), sums);
}

absl::StatusOr<Kernel> MakeBiasAddGrad(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const bool channels_first, ReadChannelsFirst(node));
  return Widening(Arithmetic::kSums, {0}, [channels_first](KernelContext& context) -> absl::Status {
    const Tensor& gradient = context.input(0);
    MUSTER_RETURN_IF_ERROR(ExpectMinRank(gradient, 2, "the gradient"));
    const Channels channels(gradient.shape(), channels_first);
    MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(gradient.dtype(), {channels.count}));
    MUSTER_RETURN_IF_ERROR(Dispatch(kSumTypes, out.dtype(), [&]<typename T>() {
      SumEachChannel(channels, gradient.data<T>(), out.mutable_data<T>());
    }));
    context.SetOutput(0, std::move(out));
    return absl::OkStatus();
  });
}

}  // namespace

void AddBiasOps(OpTable& ops) {
  ops.Add("BiasAdd", "value, bias -> output", MakeBiasAdd);
  ops.Add("BiasAddGrad", "out_backprop -> output", MakeBiasAddGrad);
}

}  // namespace muster::internal
