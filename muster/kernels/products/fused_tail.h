#pragma once

#include <cstdint>
#include <type_traits>

#include "muster/engine/kernel.h"
#include "muster/kernels/nn/activations.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/products/product.h"

namespace muster::internal {

// What _FusedMatMul and _FusedConv2D do after their product, as the attribute `fused_ops` lists it:
// a bias or a batch normalisation, and then perhaps an activation. Its arguments are the node's
// inputs from the third on. A plain MatMul or Conv2D has an empty tail.
class FusedTail {
 public:
  static absl::StatusOr<FusedTail> Read(NodeInfo& node);

  // A tail takes floats only.
  Arithmetic arithmetic() const {
    return first_ == Step::kNone ? Arithmetic::kSums : Arithmetic::kFloats;
  }

  // Checks that each argument has one element for each channel of the product.
  absl::Status Check(const KernelContext& context, int64_t channels) const;

  // The part of the tail that the product does itself.
  template <typename T>
  Epilogue<T> MakeEpilogue(const KernelContext& context) const {
    if (first_ != Step::kBias) return {};
    return {.addend = context.input(kFirstArgument).data<T>(),
            .addend_is_row = true,
            .relu = relu_ && std::is_same_v<T, float>};
  }

  // Does the rest, in place, and sets the output.
  absl::Status Finish(KernelContext& context, Tensor product) const;

 private:
  static constexpr int kFirstArgument = 2;
  enum class Step : uint8_t { kNone, kBias, kBatchNorm };

  Step first_ = Step::kNone;
  float epsilon_ = 0;
  Activation activation_;  // May be null.
  bool relu_ = false;      // Whether that is Relu.
};

}  // namespace muster::internal
