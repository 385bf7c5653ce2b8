#include "muster/kernels/products/fused_tail.h"

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "muster/kernels/nn/channels.h"

namespace muster::internal {

absl::StatusOr<FusedTail> FusedTail::Read(NodeInfo& node) {
  FusedTail tail;
  if (!node.op().starts_with("_Fused")) return tail;
  const auto steps = node.Get<std::vector<std::string>>("fused_ops", {});
  if (steps.size() == 1 || steps.size() == 2) {
    if (steps[0] == "BiasAdd") tail.first_ = Step::kBias;
    if (steps[0] == "FusedBatchNorm") tail.first_ = Step::kBatchNorm;
  }
  if (steps.size() == 2) {
    tail.activation_ = FindActivation(steps[1], node.Get("leakyrelu_alpha", 0.2F));
    tail.relu_ = steps[1] == "Relu";
  }
  if (tail.first_ == Step::kNone || (steps.size() == 2 && tail.activation_ == nullptr)) {
    return Unimplemented("cannot fuse ", Quote(Join(steps, ", ")));
  }
  const int arguments = tail.first_ == Step::kBias ? 1 : 4;
  if (node.num_inputs() != kFirstArgument + arguments) {
    return InvalidArgument("a fused ", steps[0], " takes ", arguments, " arguments, but has ",
                           node.num_inputs() - kFirstArgument);
  }
  tail.epsilon_ = node.Get("epsilon", 1e-4F);
  return tail;
}

absl::Status FusedTail::Check(const KernelContext& context, int64_t channels) const {
  for (int i = kFirstArgument; i < context.num_inputs(); ++i) {
    MUSTER_RETURN_IF_ERROR(ExpectOneForEachChannel(
        context.input(i), channels, first_ == Step::kBias ? "the bias" : "each statistic"));
  }
  return absl::OkStatus();
}

absl::Status FusedTail::Finish(KernelContext& context, Tensor product) const {
  if (first_ == Step::kBatchNorm) {
    MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, product.dtype(), [&]<typename T>() {
      const auto argument = [&](int i) { return context.input(kFirstArgument + i).data<T>(); };
      const Statistics<T> statistics = {argument(2), argument(3), epsilon_};
      Normalize(Channels(product.shape(), false), product.data<T>(), statistics, argument(0),
                argument(1), product.mutable_data<T>());
    }));
  }
  const bool activated = relu_ && first_ == Step::kBias && product.dtype() == DType::kFloat32;
  if (activation_ != nullptr && !activated) MUSTER_RETURN_IF_ERROR(activation_(product, product));
  context.SetOutput(0, std::move(product));
  return absl::OkStatus();
}

}  // namespace muster::internal
