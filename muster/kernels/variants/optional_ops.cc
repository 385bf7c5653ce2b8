#include "muster/kernels/data/declared_outputs.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/variants.h"
#include "muster/kernels/variants/variant_ops.h"

namespace muster::internal {
namespace {

absl::StatusOr<const OptionalValue*> ReadOptional(const Tensor& tensor) {
  if (const auto* optional = tensor.object<OptionalValue>()) return optional;
  return InvalidArgument("expected an optional, but got ", tensor.TypeString());
}

absl::Status FromValue(KernelContext& context) {
  std::vector<Tensor> components(context.num_inputs());
  for (int i = 0; i < context.num_inputs(); ++i) components[i] = context.TakeInput(i);
  return SetResult(context, MakeOptional(std::move(components)));
}

absl::Status None(KernelContext& context) { return SetResult(context, MakeOptional(std::nullopt)); }

absl::Status HasValue(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const OptionalValue* optional, ReadOptional(context.input(0)));
  return SetResult(context, Tensor::Scalar(optional->has_value));
}

absl::StatusOr<Kernel> LoadGetValue(NodeInfo& node) {
  return [outputs = DeclaredOutputs(node)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const OptionalValue* optional, ReadOptional(context.input(0)));
    if (!optional->has_value) return InvalidArgument("the optional has no value");
    return outputs.Set(context, optional->components);
  };
}

}  // namespace

void AddOptionalOps(OpTable& ops) {
  ops.Add("OptionalFromValue", "components* -> optional", FromValue);
  ops.Add("OptionalNone", "-> optional", None);
  ops.Add("OptionalHasValue", "optional -> has_value", HasValue);
  ops.Add("OptionalGetValue", "optional -> components*output_types", LoadGetValue,
          {.shape_from_data = true});
}

}  // namespace muster::internal
