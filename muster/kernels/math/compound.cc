// Elementwise ops that are made of others.
#include <cmath>
#include <utility>

#include "muster/kernels/array/gather.h"
#include "muster/kernels/internal/broadcast.h"
#include "muster/kernels/math/elementwise.h"
#include "muster/kernels/math/math_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/variants.h"

namespace muster::internal {
namespace {

absl::StatusOr<Tensor> AddTerm(Tensor sum, Tensor term) {
  static const BinaryOp& add = *FindBinaryOp("AddV2");
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(sum, term));
  if (sum.dtype() != DType::kVariant) return Apply(add, std::move(sum), std::move(term));
  return AddVariants(std::move(sum), term,
                     [](Tensor a, const Tensor& b) { return Apply(add, std::move(a), b); });
}

// Of the inputs from `first` up to, and not including, `end`.
absl::StatusOr<Tensor> SumOfInputs(KernelContext& context, int first, int end) {
  Tensor sum = context.TakeInput(first);
  for (int i = first + 1; i < end; ++i) {
    MUSTER_ASSIGN_OR_RETURN(sum, AddTerm(std::move(sum), context.TakeInput(i)));
  }
  return sum;
}

// Each addition of 16-bit floats rounds, so their order shows in the result. They follow
// TensorFlow's, which adds up the first two to nine, and then adds the sum of each further eight.
absl::Status AddN(KernelContext& context) {
  constexpr int kGroup = 8;
  const int count = context.num_inputs();
  if (count == 0) return InvalidArgument("there is nothing to add");
  const DType dtype = context.input(0).dtype();
  const bool in_groups = count > 1 && (dtype == DType::kFloat16 || dtype == DType::kBFloat16);
  const int head = in_groups ? (count - 2) % kGroup + 2 : count;
  MUSTER_ASSIGN_OR_RETURN(Tensor sum, SumOfInputs(context, 0, head));
  for (int first = head; first < count; first += kGroup) {
    MUSTER_ASSIGN_OR_RETURN(Tensor group, SumOfInputs(context, first, first + kGroup));
    MUSTER_ASSIGN_OR_RETURN(sum, AddTerm(std::move(sum), std::move(group)));
  }
  return SetResult(context, std::move(sum));
}

// A bound that is NaN clips nothing.
absl::StatusOr<Tensor> WithoutNan(const Tensor& bound, double unbounded) {
  if (!IsFloating(bound.dtype())) return bound;
  MUSTER_ASSIGN_OR_RETURN(Tensor wide, Cast(bound, DType::kFloat64));
  wide.MakeUnique();
  for (double& value : wide.mutable_values<double>()) value = std::isnan(value) ? unbounded : value;
  return Cast(std::move(wide), bound.dtype());
}

absl::StatusOr<Tensor> Clip(Tensor x, Tensor low, Tensor high) {
  static const BinaryOp& minimum = *FindBinaryOp("Minimum");
  static const BinaryOp& maximum = *FindBinaryOp("Maximum");
  MUSTER_ASSIGN_OR_RETURN(low, WithoutNan(low, -HUGE_VAL));
  MUSTER_ASSIGN_OR_RETURN(high, WithoutNan(high, HUGE_VAL));
  MUSTER_ASSIGN_OR_RETURN(x, Apply(minimum, std::move(x), std::move(high)));
  return Apply(maximum, std::move(x), std::move(low));
}

// Clips the real or the imaginary parts of complex numbers.
absl::StatusOr<Tensor> ClipPart(const UnaryOp& part, const Tensor& x, const Tensor& low,
                                const Tensor& high) {
  MUSTER_ASSIGN_OR_RETURN(Tensor x_part, Apply(part, x));
  MUSTER_ASSIGN_OR_RETURN(Tensor low_part, Apply(part, low));
  MUSTER_ASSIGN_OR_RETURN(Tensor high_part, Apply(part, high));
  return Clip(std::move(x_part), std::move(low_part), std::move(high_part));
}

absl::Status ClipByValue(KernelContext& context) {
  Tensor x = context.TakeInput(0);
  const Tensor& low = context.input(1);
  const Tensor& high = context.input(2);
  for (const Tensor* const bound : {&low, &high}) {
    if (bound->rank() != 0 && bound->shape() != x.shape()) {
      return InvalidArgument("a bound must be a scalar or have shape ", x.shape(),
                             ", but has shape ", bound->shape());
    }
  }
  if (!IsComplex(x.dtype())) return SetResult(context, Clip(std::move(x), low, high));
  MUSTER_ASSIGN_OR_RETURN(Tensor real, ClipPart(*FindUnaryOp("Real"), x, low, high));
  MUSTER_ASSIGN_OR_RETURN(Tensor imag, ClipPart(*FindUnaryOp("Imag"), x, low, high));
  return SetResult(context, Apply(*FindBinaryOp("Complex"), std::move(real), std::move(imag)));
}

absl::Status Cross(KernelContext& context) {
  const Tensor& a = context.input(0);
  const Tensor& b = context.input(1);
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(a, b));
  if (a.rank() == 0 || a.shape().back() != 3)
    return InvalidArgument("the last axis must have size 3, but the shape is ", a.shape());
  const auto term = [](const Tensor& x, const Tensor& y) -> absl::StatusOr<Tensor> {
    MUSTER_ASSIGN_OR_RETURN(Tensor next, Gather(x, Tensor::Vector({1, 2, 0}), -1));
    MUSTER_ASSIGN_OR_RETURN(Tensor previous, Gather(y, Tensor::Vector({2, 0, 1}), -1));
    return Apply(*FindBinaryOp("Mul"), std::move(next), std::move(previous));
  };
  MUSTER_ASSIGN_OR_RETURN(Tensor forward, term(a, b));
  MUSTER_ASSIGN_OR_RETURN(Tensor backward, term(b, a));
  return SetResult(context, Apply(*FindBinaryOp("Sub"), std::move(forward), std::move(backward)));
}

// Equal and NotEqual can be told to answer, not fail, when the shapes do not broadcast.
Kernel MakeEquality(NodeInfo& node) {
  return [op = FindBinaryOp(node.op()), if_incompatible = node.op() == "NotEqual",
          strict = node.Get("incompatible_shape_error", true)](KernelContext& context) {
    Tensor x = context.TakeInput(0);
    if (!strict && !BroadcastShapes(x.shape(), context.input(1).shape()).ok()) {
      return SetResult(context, Tensor::Scalar(if_incompatible));
    }
    return SetResult(context, Apply(*op, std::move(x), context.TakeInput(1)));
  };
}

}  // namespace

void AddCompoundOps(OpTable& ops) {
  ops.Add("AddN", "inputs* -> sum", AddN, {.elementwise = true});
  ops.Add("ClipByValue", "t, clip_value_min, clip_value_max -> output", ClipByValue,
          {.elementwise = true});
  ops.Add("Cross", "a, b -> product", Cross);
  // The elementwise table has added these two, with kernels that read no attribute.
  for (const char* const name : {"Equal", "NotEqual"}) {
    Op equality = *ops.Find(name);
    equality.factory = MakeEquality;
    ops.Put(name, std::move(equality));
  }
}

}  // namespace muster::internal
