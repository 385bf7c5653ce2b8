#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/variable.h"
#include "muster/kernels/fusion/network_fusion.h"
#include "muster/kernels/math/elementwise.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/products/matmul.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

// `base ± rate * MatMul(a, b)`, from a node's attributes and inputs.
class Update {
 public:
  Update(NodeInfo& node, int rate_input)
      : options_{node.Get("transpose_a", false), node.Get("transpose_b", false)},
        subtract_(node.Get("subtract", false)),
        broadcasts_(node.Get("broadcasts", false)),
        rate_input_(rate_input) {}

  // Whether all is float32, the rate is a scalar, and `base` has the product's shape or is one row
  // of it. Then the result is made in one sweep, and only cancellation can stop that.
  std::optional<MatMulSizes> FindSweep(const KernelContext& context, const Tensor& base) const {
    const Tensor* const rate = Rate(context);
    if (!IsFloat(context.input(0), 2) || !IsFloat(context.input(1), 2) ||
        (rate != nullptr && !IsFloat(*rate, 0)) ||
        !(IsFloat(base, 2) || (broadcasts_ && IsFloat(base, 1)))) {
      return std::nullopt;
    }
    const auto sizes = MeasureMatMul(context.input(0), context.input(1), options_);
    if (!sizes.ok() || base.shape().back() != sizes->columns ||
        (base.rank() == 2 && base.dim(0) != sizes->rows)) {
      return std::nullopt;
    }
    // An infinite rate would turn each part of a sum into NaN or infinity on its own.
    if (rate != nullptr && !std::isfinite(rate->scalar<float>())) return std::nullopt;
    return *sizes;
  }

  // Works in place if `base` is unique().
  absl::StatusOr<Tensor> Sweep(const KernelContext& context, MatMulSizes sizes, Tensor base) const {
    const bool is_row = base.rank() == 1;
    const bool in_place = !is_row && base.unique();
    Tensor fresh;
    if (!in_place) {
      MUSTER_ASSIGN_OR_RETURN(fresh, Tensor::Allocate(base.dtype(), {sizes.rows, sizes.columns}));
    }
    Tensor& out = in_place ? base : fresh;
    Gemm<float> gemm = MakeGemm(sizes, options_, context.input(0).data<float>(),
                                context.input(1).data<float>(), out.mutable_data<float>());
    const float rate = Rate(context) != nullptr ? Rate(context)->scalar<float>() : 1;
    gemm.epilogue = {subtract_ ? -rate : rate, base.data<float>(), is_row};
    MUSTER_RETURN_IF_ERROR(Multiply(RunOf(context), gemm));
    return std::move(out);
  }

  // The rest do as the separate nodes would.
  absl::StatusOr<Tensor> Product(const KernelContext& context) const {
    MUSTER_RETURN_IF_ERROR(MeasureMatMul(context.input(0), context.input(1), options_).status());
    MUSTER_ASSIGN_OR_RETURN(
        Tensor product, BatchMatMul(RunOf(context), context.input(0), context.input(1), options_));
    if (Rate(context) == nullptr) return product;
    return Apply(*FindBinaryOp("Mul"), std::move(product), *Rate(context));
  }

  absl::StatusOr<Tensor> Combine(Tensor base, Tensor product) const {
    if (!broadcasts_) MUSTER_RETURN_IF_ERROR(ExpectSameShape(base, product));
    return Apply(*FindBinaryOp(subtract_ ? "Sub" : "AddV2"), std::move(base), std::move(product));
  }

  absl::StatusOr<Tensor> Run(const KernelContext& context, Tensor base) const {
    if (const auto sizes = FindSweep(context, base)) return Sweep(context, *sizes, std::move(base));
    MUSTER_ASSIGN_OR_RETURN(Tensor product, Product(context));
    return Combine(std::move(base), std::move(product));
  }

  // Null if there is none.
  const Tensor* Rate(const KernelContext& context) const {
    return context.num_inputs() > rate_input_ ? &context.input(rate_input_) : nullptr;
  }

 private:
  static bool IsFloat(const Tensor& tensor, int rank) {
    return tensor.dtype() == DType::kFloat32 && tensor.rank() == rank;
  }

  MatMulOptions options_;
  bool subtract_;
  bool broadcasts_;
  int rate_input_;
};

absl::Status Mismatch(const Variable& variable, const Tensor& value) {
  return InvalidArgument("the variable ", Quote(variable.name), " is ", variable.value.TypeString(),
                         ", but the value is ", value.TypeString());
}

Kernel MakeUpdate(NodeInfo& node) {
  return [update = Update(node, kUpdateBase + 1)](KernelContext& context) {
    return SetResult(context, update.Run(context, context.TakeInput(kUpdateBase)));
  };
}

Kernel MakeAssign(NodeInfo& node) {
  return [update = Update(node, kUpdateBase + 2),
          keep_shape = node.Get("validate_shape", false)](KernelContext& context) -> absl::Status {
    const Tensor& handle = context.input(kUpdateBase + 1);
    auto* const variable = handle.object<Variable>();
    if (variable == nullptr) return InitializedVariable(handle).status();
    Tensor base = context.TakeInput(kUpdateBase);
    Tensor& value = variable->value;
    // The base is usually a read of this variable, which must let go for it to be unique().
    if (value.dtype() == base.dtype() && value.shape() == base.shape() && base.rank() == 2 &&
        update.FindSweep(context, base)) {
      value = Tensor();
    }
    MUSTER_ASSIGN_OR_RETURN(Tensor result, update.Run(context, std::move(base)));
    if (value.valid() &&
        (value.dtype() != result.dtype() || (keep_shape && value.shape() != result.shape()))) {
      return Mismatch(*variable, result);
    }
    value = std::move(result);
    return absl::OkStatus();
  };
}

Kernel MakeAccumulate(NodeInfo& node) {
  return [update = Update(node, kUpdateBase + 1),
          descent = node.Get("descent", false)](KernelContext& context) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(Variable* const variable,
                            InitializedVariable(context.input(kUpdateBase)));
    Tensor& value = variable->value;
    if (const auto sizes = update.FindSweep(context, value)) {
      MUSTER_ASSIGN_OR_RETURN(value, update.Sweep(context, *sizes, std::move(value)));
      return absl::OkStatus();
    }
    if (descent && update.Rate(context) != nullptr) {
      MUSTER_RETURN_IF_ERROR(ExpectRank(*update.Rate(context), 0, "the rate"));
      MUSTER_RETURN_IF_ERROR(ComputeType(Arithmetic::kFractions, value.dtype()).status());
    }
    MUSTER_ASSIGN_OR_RETURN(Tensor product, update.Product(context));
    if (value.dtype() != product.dtype() || value.shape() != product.shape()) {
      return Mismatch(*variable, product);
    }
    MUSTER_ASSIGN_OR_RETURN(value, update.Combine(std::move(value), std::move(product)));
    return absl::OkStatus();
  };
}

}  // namespace

void AddMatMulUpdateOps(OpTable& ops) {
  ops.Add(std::string(kMatMulUpdateOp), "a, b, base, rate* -> result", MakeUpdate);
  ops.Add(std::string(kMatMulAssignOp), "a, b, base, resource, rate* ->", MakeAssign,
          OpEffect::kStateful);
  ops.Add(std::string(kMatMulAccumulateOp), "a, b, resource, rate* ->", MakeAccumulate,
          OpEffect::kStateful);
}

}  // namespace muster::internal
