#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/variable.h"
#include "muster/kernels/fusion/network_fusion.h"
#include "muster/kernels/math/elementwise.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/nn/convolution_options.h"
#include "muster/kernels/products/matmul.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

// The attributes of a Conv2DBackpropFilter node, and its own kernel.
struct FilterGradient {
  ConvolutionOptions options;
  Kernel kernel;
};

// The sizes of a product that can be added to a base in one sweep.
using SweepSizes = std::variant<MatMulSizes, Convolution>;

// `base ± rate * product`, from a node's attributes and inputs.
class Update {
 public:
  static absl::StatusOr<Update> Read(NodeInfo& node, int rate_input,
                                     const KernelFactory& make_filter_gradient) {
    Update update(node, rate_input);
    if (node.Get(kOfFilterAttr, false)) {
      MUSTER_ASSIGN_OR_RETURN(const ConvolutionOptions options, ConvolutionOptions::Read(node));
      MUSTER_ASSIGN_OR_RETURN(Kernel kernel, make_filter_gradient(node));
      update.filter_ = {options, std::move(kernel)};
    }
    return update;
  }

  // Whether all is float32, the rate is a scalar, and `base` has the product's shape or is one row
  // of it. Then the result is made in one sweep, and only cancellation or a lack of memory can stop
  // that.
  std::optional<SweepSizes> FindSweep(const KernelContext& context, const Tensor& base) const {
    const Tensor& a = context.input(0);
    const Tensor& b = context.input(1);
    const Tensor* const rate = Rate(context);
    // An infinite rate would turn each part of a sum into NaN or infinity on its own.
    if (!IsFloat(a) || !IsFloat(b) || !IsFloat(base) ||
        (rate != nullptr &&
         (!IsFloat(*rate) || rate->rank() != 0 || !std::isfinite(rate->scalar<float>())))) {
      return std::nullopt;
    }
    if (filter_) {
      const absl::StatusOr<Shape> shape = ReadShape(FilterShape(context), "filter_sizes");
      if (!shape.ok() || *shape != base.shape() || a.size() == 0 || b.size() == 0)
        return std::nullopt;
      const absl::StatusOr<Convolution> sizes = filter_->options.Measure(a.shape(), *shape, b);
      if (!sizes.ok()) return std::nullopt;
      return *sizes;
    }
    const auto sizes = MeasureMatMul(a, b, options_);
    if (!sizes.ok() || (base.shape() != Shape{sizes->rows, sizes->columns} &&
                        !(broadcasts_ && base.shape() == Shape{sizes->columns}))) {
      return std::nullopt;
    }
    return *sizes;
  }

  // Works in place if `base` is unique().
  absl::StatusOr<Tensor> Sweep(const KernelContext& context, const SweepSizes& sizes,
                               Tensor base) const {
    const auto* const matrices = std::get_if<MatMulSizes>(&sizes);
    const bool is_row = base.rank() == 1;
    const bool in_place = !is_row && base.unique();
    Tensor fresh;
    if (!in_place) {
      MUSTER_ASSIGN_OR_RETURN(
          fresh, Tensor::Allocate(base.dtype(), is_row ? Shape{matrices->rows, matrices->columns}
                                                       : base.shape()));
    }
    Tensor& out = in_place ? base : fresh;
    const float* const a = context.input(0).data<float>();
    const float* const b = context.input(1).data<float>();
    const float rate = Rate(context) != nullptr ? Rate(context)->scalar<float>() : 1;
    const Epilogue<float> epilogue = {subtract_ ? -rate : rate, base.data<float>(), is_row};
    if (matrices != nullptr) {
      Gemm<float> gemm = MakeGemm(*matrices, options_, a, b, out.mutable_data<float>());
      gemm.epilogue = epilogue;
      MUSTER_RETURN_IF_ERROR(Multiply(RunOf(context), gemm));
    } else {
      MUSTER_RETURN_IF_ERROR(ConvolutionKernels<float>::FilterGradient(
          RunOf(context), std::get<Convolution>(sizes), a, b, epilogue, out.mutable_data<float>()));
    }
    return std::move(out);
  }

  // The rest do as the separate nodes would.
  absl::StatusOr<Tensor> Product(const KernelContext& context) const {
    MUSTER_ASSIGN_OR_RETURN(Tensor product, BareProduct(context));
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
    return context.num_inputs() - (filter_ ? 1 : 0) > rate_input_ ? &context.input(rate_input_)
                                                                  : nullptr;
  }

 private:
  Update(NodeInfo& node, int rate_input)
      : options_{node.Get("transpose_a", false), node.Get("transpose_b", false)},
        subtract_(node.Get("subtract", false)),
        broadcasts_(node.Get("broadcasts", false)),
        rate_input_(rate_input) {}

  static const Tensor& FilterShape(const KernelContext& context) {
    return context.input(context.num_inputs() - 1);
  }
  static bool IsFloat(const Tensor& tensor) { return tensor.dtype() == DType::kFloat32; }

  absl::StatusOr<Tensor> BareProduct(const KernelContext& context) const {
    const Tensor& a = context.input(0);
    const Tensor& b = context.input(1);
    if (filter_) {
      MUSTER_ASSIGN_OR_RETURN(
          std::vector<Tensor> outputs,
          RunKernel(filter_->kernel, std::array{a, FilterShape(context), b}, 1, RunOf(context)));
      return std::move(outputs[0]);
    }
    MUSTER_RETURN_IF_ERROR(MeasureMatMul(a, b, options_).status());
    return BatchMatMul(RunOf(context), a, b, options_);
  }

  MatMulOptions options_;
  std::optional<FilterGradient> filter_;  // If the product is not a MatMul.
  bool subtract_;
  bool broadcasts_;
  int rate_input_;
};

absl::Status Mismatch(const Variable& variable, const Tensor& value) {
  return InvalidArgument("the variable ", Quote(variable.name), " is ", variable.value.TypeString(),
                         ", but the value is ", value.TypeString());
}

Kernel MakeUpdate(NodeInfo& /*node*/, Update update) {
  return [update = std::move(update)](KernelContext& context) {
    return SetResult(context, update.Run(context, context.TakeInput(kUpdateBase)));
  };
}

Kernel MakeAssign(NodeInfo& node, Update update) {
  return [update = std::move(update),
          keep_shape = node.Get("validate_shape", false)](KernelContext& context) -> absl::Status {
    const Tensor& handle = context.input(kUpdateBase + 1);
    auto* const variable = handle.object<Variable>();
    if (variable == nullptr) return InitializedVariable(handle).status();
    Tensor base = context.TakeInput(kUpdateBase);
    Tensor& value = variable->value;
    // The base is usually a read of this variable, which must let go for it to be unique().
    if (value.dtype() == base.dtype() && value.shape() == base.shape() && base.rank() > 1 &&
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

Kernel MakeAccumulate(NodeInfo& node, Update update) {
  return [update = std::move(update),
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
  const auto factory = [&](Kernel (*make)(NodeInfo&, Update), int rate_input) -> KernelFactory {
    return [make, rate_input, make_filter_gradient = ops.Find("Conv2DBackpropFilter")->factory](
               NodeInfo& node) -> absl::StatusOr<Kernel> {
      MUSTER_ASSIGN_OR_RETURN(Update update, Update::Read(node, rate_input, make_filter_gradient));
      return make(node, std::move(update));
    };
  };
  ops.Add(std::string(kMatMulUpdateOp), "a, b, base, rate* -> result",
          factory(MakeUpdate, kUpdateBase + 1));
  ops.Add(std::string(kMatMulAssignOp), "a, b, base, resource, rate* ->",
          factory(MakeAssign, kUpdateBase + 2), OpEffect::kStateful);
  ops.Add(std::string(kMatMulAccumulateOp), "a, b, resource, rate* ->",
          factory(MakeAccumulate, kUpdateBase + 1), OpEffect::kStateful);
}

}  // namespace muster::internal
