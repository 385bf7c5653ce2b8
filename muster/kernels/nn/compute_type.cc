#include "muster/kernels/nn/compute_type.h"

#include <numeric>
#include <utility>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/cast.h"

namespace muster::internal {
namespace {

absl::Status RunWidened(KernelContext& context, const Kernel& kernel, std::span<const int> inputs,
                        int outputs, DType wide) {
  const DType narrow = context.input(inputs[0]).dtype();
  std::vector<Tensor> slots(context.num_inputs() + context.num_outputs());
  std::vector<Operand> operands;
  for (int i = 0; i < context.num_inputs(); ++i) {
    slots[i] = context.input(i);
    operands.push_back({.slot = i, .last_use = true});
  }
  for (const int i : inputs) {
    MUSTER_ASSIGN_OR_RETURN(slots[i], Cast(std::move(slots[i]), wide));
  }
  std::vector<int32_t> results(context.num_outputs());
  std::iota(results.begin(), results.end(), context.num_inputs());
  KernelContext widened =
      KernelAccess::MakeContext(slots.data(), operands, results, RunOf(context));
  MUSTER_RETURN_IF_ERROR(kernel(widened));
  for (int i = 0; i < context.num_outputs(); ++i) {
    Tensor& result = slots[results[i]];
    if (i < outputs) {
      MUSTER_ASSIGN_OR_RETURN(result, Cast(std::move(result), narrow));
    }
    context.SetOutput(i, std::move(result));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DType> ComputeType(Arithmetic arithmetic, DType dtype) {
  if (IsFloating(dtype)) return dtype == DType::kFloat64 ? dtype : DType::kFloat32;
  if (IsComplex(dtype) &&
      (arithmetic == Arithmetic::kFractions || arithmetic == Arithmetic::kSums)) {
    return DType::kComplex128;
  }
  if (arithmetic == Arithmetic::kSums && IsInteger(dtype)) return DType::kUInt64;
  if (arithmetic == Arithmetic::kOrdered && IsInteger(dtype)) {
    return dtype == DType::kUInt64 ? dtype : DType::kInt64;
  }
  return InvalidArgument("dtype ", dtype, " is not supported");
}

Kernel Widening(Arithmetic arithmetic, std::vector<int> inputs, Kernel kernel, int outputs) {
  return [arithmetic, inputs = std::move(inputs), kernel = std::move(kernel),
          outputs](KernelContext& context) -> absl::Status {
    const Tensor& first = context.input(inputs[0]);
    for (const int i : inputs) {
      if (context.input(i).dtype() != first.dtype())
        return ExpectSameDType(first, context.input(i));
    }
    if (first.dtype() == DType::kFloat32) return kernel(context);
    MUSTER_ASSIGN_OR_RETURN(const DType wide, ComputeType(arithmetic, first.dtype()));
    if (wide == first.dtype()) return kernel(context);
    return RunWidened(context, kernel, inputs, outputs, wide);
  };
}

std::vector<int> AllInputs(const NodeInfo& node) {
  std::vector<int> inputs(node.num_inputs());
  std::iota(inputs.begin(), inputs.end(), 0);
  return inputs;
}

}  // namespace muster::internal
