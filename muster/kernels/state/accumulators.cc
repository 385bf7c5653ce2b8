// Accumulators, with which a parameter task averages the gradients of one step of several workers.
#include <memory>
#include <string>
#include <utility>

#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/shared_state.h"
#include "muster/kernels/math/elementwise.h"
#include "muster/kernels/state/state_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/handles.h"

namespace muster::internal {
namespace {

struct Accumulator final : Object {
  std::string name;
  DType dtype = DType::kInvalid;
  PartialShape shape;
  bool averages = true;
  int64_t step = 0;  // A gradient from an earlier step is dropped.
  int32_t count = 0;
  Tensor sum;
  WaitList takers;
};

absl::StatusOr<Kernel> MakeAccumulator(NodeInfo& node) {
  const auto reduction = node.Get<std::string>("reduction_type", "MEAN");
  const auto dtype = node.Get<DType>("dtype");
  if (reduction != "MEAN" && reduction != "SUM") {
    return InvalidArgument("the reduction must be MEAN or SUM, not ", Quote(reduction));
  }
  if (!IsFloating(dtype)) return InvalidArgument("cannot accumulate ", dtype);
  return [dtype, averages = reduction == "MEAN", shape = node.Get<PartialShape>("shape"),
          name = ResourceName(node, "accumulator")](KernelContext& context) {
    const auto make = [&] {
      auto accumulator = std::make_shared<Accumulator>();
      accumulator->name = name.label();
      accumulator->dtype = dtype;
      accumulator->shape = shape;
      accumulator->averages = averages;
      return accumulator;
    };
    MUSTER_ASSIGN_OR_RETURN(auto found, name.FindOrCreate<Accumulator>(RunOf(context), make));
    if (found->dtype != dtype || found->shape != shape || found->averages != averages) {
      return InvalidArgument("the accumulator ", Quote(name.label()), " exists with another type");
    }
    return SetResult(context, Tensor::Resource(std::move(found)));
  };
}

absl::Status ApplyGradient(Accumulator& accumulator, KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t step, ReadScalar<int64_t>(context.input(1), "local_step"));
  if (step < accumulator.step) return absl::OkStatus();
  const Tensor& gradient = context.input(2);
  MUSTER_RETURN_IF_ERROR(ExpectDType(gradient, accumulator.dtype, "the gradient"));
  if (!accumulator.shape.Accepts(gradient.shape())) {
    return InvalidArgument("expected a gradient of shape ", accumulator.shape, ", not ",
                           gradient.shape());
  }
  if (accumulator.count == 0) {
    accumulator.sum = gradient;
  } else {
    MUSTER_RETURN_IF_ERROR(ExpectSameShape(accumulator.sum, gradient));
    MUSTER_ASSIGN_OR_RETURN(accumulator.sum,
                            Apply(*FindBinaryOp("AddV2"), accumulator.sum, gradient));
  }
  ++accumulator.count;
  accumulator.takers.WakeAll();
  return absl::OkStatus();
}

absl::Status TakeGradient(Accumulator& accumulator, KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const int32_t wanted,
                          ReadScalar<int32_t>(context.input(1), "num_required"));
  if (wanted < 1) return InvalidArgument("num_required must be positive, but is ", wanted);
  while (accumulator.count < wanted) {
    if (RunOf(context).site.shared == nullptr) {
      return FailedPrecondition("the accumulator ", Quote(accumulator.name),
                                " would wait for ever: it has ", accumulator.count, " of ", wanted,
                                " gradients, and nothing else can add any");
    }
    MUSTER_RETURN_IF_ERROR(accumulator.takers.Wait(RunOf(context)));
  }
  if (accumulator.step < INT64_MAX) ++accumulator.step;
  const int32_t count = std::exchange(accumulator.count, 0);
  Tensor sum = std::exchange(accumulator.sum, {});
  if (!accumulator.averages) return SetResult(context, std::move(sum));
  MUSTER_ASSIGN_OR_RETURN(Tensor divisor, Cast(Tensor::Scalar(count), accumulator.dtype));
  return SetResult(context, Apply(*FindBinaryOp("RealDiv"), std::move(sum), std::move(divisor)));
}

absl::Status NumAccumulated(Accumulator& accumulator, KernelContext& context) {
  return SetResult(context, Tensor::Scalar(accumulator.count));
}

absl::Status SetGlobalStep(Accumulator& accumulator, KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(accumulator.step,
                          ReadScalar<int64_t>(context.input(1), "new_global_step"));
  return absl::OkStatus();
}

}  // namespace

void AddAccumulatorOps(OpTable& ops) {
  ops.Add("ResourceConditionalAccumulator", "-> handle", MakeAccumulator,
          {.effect = OpEffect::kStateful, .output = OpOutput::kResource});
  const auto add = [&](const char* name, std::string_view signature,
                       decltype(&TakeGradient) method) {
    ops.Add(Concat("ResourceAccumulator", name), signature,
            MethodOf<Accumulator>("gradient accumulator", method), OpEffect::kStateful);
  };
  add("ApplyGradient", "handle, local_step, gradient ->", ApplyGradient);
  add("TakeGradient", "handle, num_required -> average", TakeGradient);
  add("NumAccumulated", "handle -> num_accumulated", NumAccumulated);
  add("SetGlobalStep", "handle, new_global_step ->", SetGlobalStep);
}

}  // namespace muster::internal
