// Array ops on variants, such as a stack of datasets. An op that only moves elements runs on their
// numbers instead, and the variants are then put where the numbers went.
#include "muster/kernels/variants/variant_arrays.h"

#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/support/variants.h"
#include "muster/kernels/variants/variant_ops.h"

namespace muster::internal {
namespace {

absl::StatusOr<Tensor> Number(const Tensor& variants, std::vector<Tensor>& numbered) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Tensor> scalars, FlattenVariants(variants));
  MUSTER_ASSIGN_OR_RETURN(Tensor numbers, Tensor::Allocate(DType::kInt64, ShapeOf(variants)));
  std::iota(numbers.mutable_data<int64_t>(), numbers.mutable_data<int64_t>() + numbers.size(),
            std::ssize(numbered));
  numbered.insert(numbered.end(), scalars.begin(), scalars.end());
  return numbers;
}

// Tensor::kMaxRank bounds the recursion.
absl::StatusOr<Tensor> Place(const Tensor& numbers, std::span<const Tensor> numbered) {
  if (numbers.rank() == 0) return numbered[numbers.scalar<int64_t>()];
  if (numbers.size() > TensorList::kMaxLength || (numbers.size() == 0 && numbers.dim(0) > 0)) {
    return InvalidArgument("a tensor of variants cannot have the shape ", numbers.shape());
  }
  return MakeVariantRows(numbers.dim(0),
                         [&](int64_t row) { return Place(numbers.Row(row), numbered); });
}

// Its first input holds variants, and so do any others but the last `settings`.
absl::Status MoveVariants(const Kernel& move, int settings, KernelContext& context) {
  std::vector<Tensor> numbered;
  std::vector<Tensor> inputs(context.num_inputs());
  for (int i = 0; i < context.num_inputs(); ++i) {
    inputs[i] = context.input(i);
    if (i >= context.num_inputs() - settings) continue;
    MUSTER_ASSIGN_OR_RETURN(inputs[i], Number(inputs[i], numbered));
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Tensor> moved,
                          RunKernel(move, inputs, context.num_outputs(), RunOf(context)));
  for (int i = 0; i < context.num_outputs(); ++i) {
    MUSTER_ASSIGN_OR_RETURN(Tensor placed, Place(moved[i], numbered));
    context.SetOutput(i, std::move(placed));
  }
  return absl::OkStatus();
}

void ExtendToVariants(OpTable& ops, const std::string& name) {
  Op extended = *ops.Find(name);
  extended.factory = [op = extended](NodeInfo& node) -> absl::StatusOr<Kernel> {
    MUSTER_ASSIGN_OR_RETURN(Kernel move, op.factory(node));
    if (node.Get(node.Has("Tparams") ? "Tparams" : "T", DType::kInvalid) != DType::kVariant)
      return move;
    return [move = std::move(move), settings = static_cast<int>(op.inputs.size()) - 1](
               KernelContext& context) { return MoveVariants(move, settings, context); };
  };
  ops.Put(name, std::move(extended));
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> FlattenVariants(const Tensor& variants) {
  if (variants.dtype() != DType::kVariant) {
    return InvalidArgument("expected variants, but got ", variants.TypeString());
  }
  const Shape shape = ShapeOf(variants);
  if (shape.ElementCount().value_or(Tensor::kMaxBytes) > TensorList::kMaxLength) {
    return ResourceExhausted("variants of shape ", shape, " are too many");
  }
  std::vector<Tensor> level = {variants};
  for (const int64_t size : shape) {
    std::vector<Tensor> next;
    for (const Tensor& tensor : level) {
      const auto* const axis = tensor.object<VariantRows>();
      if (axis == nullptr || std::ssize(axis->rows) != size) {
        return InvalidArgument("the rows of variants of shape ", shape, " differ");
      }
      next.insert(next.end(), axis->rows.begin(), axis->rows.end());
    }
    level = std::move(next);
  }
  return level;
}

void AddVariantArrayOps(OpTable& ops) {
  for (const char* const name : {"Pack", "Unpack", "GatherV2", "StridedSlice", "Reshape"}) {
    ExtendToVariants(ops, name);
  }
}

}  // namespace muster::internal
