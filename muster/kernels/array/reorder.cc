// Ops that permute the elements of a tensor.

#include <algorithm>
#include <string>

#include "muster/kernels/array/array_ops.h"
#include "muster/kernels/array/conjugate.h"
#include "muster/kernels/array/gather.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"

namespace muster::internal {
namespace {

absl::StatusOr<Integers> Invert(const Integers& permutation) {
  Integers inverse(permutation.size(), -1);
  for (int64_t i = 0; i < std::ssize(permutation); ++i) {
    const int64_t place = permutation[i];
    if (place < 0 || place >= std::ssize(inverse) || inverse[place] >= 0) {
      return InvalidArgument(ListToString(permutation), " is not a permutation");
    }
    inverse[place] = i;
  }
  return inverse;
}

absl::Status InvertPermutation(KernelContext& context) {
  const Tensor& x = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectRank(x, 1, "x"));
  MUSTER_ASSIGN_OR_RETURN(const Integers permutation, ReadIntegers(x, "x"));
  MUSTER_ASSIGN_OR_RETURN(const Integers inverse, Invert(permutation));
  return SetResult(context, MakeIntegers(x.dtype(), x.shape(), inverse));
}

absl::StatusOr<Tensor> Permute(const Tensor& x, const Tensor& perm) {
  MUSTER_ASSIGN_OR_RETURN(Integers order, ReadPerAxis(perm, x.rank(), "perm"));
  for (int64_t& axis : order) {
    MUSTER_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, x.rank()));
  }
  MUSTER_RETURN_IF_ERROR(Invert(order).status());
  return Transpose(x, order);
}

absl::Status ConjugateTranspose(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(Tensor y, Permute(context.input(0), context.input(1)));
  return SetResult(context, Conjugate(std::move(y)));
}

// Makes a layout walk the first `length` positions of an axis backwards.
void Flip(int axis, int64_t length, Layout& layout) {
  layout.offset += (length - 1) * layout.strides[axis];
  layout.strides[axis] = -layout.strides[axis];
}

absl::Status Reverse(KernelContext& context) {
  const Tensor& input = context.input(0);
  if (input.rank() == 0) return SetResult(context, input);
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(1), 1, "axis"));
  MUSTER_ASSIGN_OR_RETURN(Integers axes, ReadIntegers(context.input(1), "axis"));
  Layout layout = DenseLayout(input.shape());
  for (auto* next = axes.begin(); next != axes.end(); ++next) {
    MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(*next, input.rank()));
    if (std::find(axes.begin(), next, axis) != next) {
      return InvalidArgument("axis ", axis, " is named twice");
    }
    *next = axis;
    if (input.size() > 0) Flip(axis, input.dim(axis), layout);
  }
  return SetResult(context, ReadBox(input.shape(), input, layout, input.shape()));
}

absl::Status ReverseSequence(KernelContext& context, int batch_axis, int sequence_axis) {
  const Tensor& input = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(input, std::max(batch_axis, sequence_axis) + 1, "input"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor lengths, ToInt64(context.input(1), "seq_lengths"));
  if (lengths.shape() != Shape{input.dim(batch_axis)}) {
    return InvalidArgument("seq_lengths has shape ", lengths.shape(), ", but the batch has size ",
                           input.dim(batch_axis));
  }
  Tensor out = input;
  out.MakeUnique();
  Shape box = input.shape();
  box[batch_axis] = 1;
  Layout forwards = DenseLayout(input.shape());
  for (const int64_t length : lengths.values<int64_t>()) {
    if (length < 0 || length > input.dim(sequence_axis)) {
      return InvalidArgument("the length ", length, " is not from 0 to ", input.dim(sequence_axis));
    }
    box[sequence_axis] = length;
    Layout backwards = forwards;
    Flip(sequence_axis, length, backwards);
    CopyBox(box, input, backwards, out, forwards);
    forwards.offset += forwards.strides[batch_axis];
  }
  return SetResult(context, std::move(out));
}

absl::StatusOr<Kernel> MakeReverseSequence(NodeInfo& node) {
  const int batch = node.Get<int>("batch_dim", 0);
  const int sequence = node.Get<int>("seq_dim");
  MUSTER_RETURN_IF_ERROR(node.status());
  if (batch == sequence || std::min(batch, sequence) < 0 ||
      std::max(batch, sequence) >= Tensor::kMaxRank) {
    return InvalidArgument("batch_dim ", batch, " and seq_dim ", sequence,
                           " must be two different axes, counted from 0");
  }
  return [=](KernelContext& context) { return ReverseSequence(context, batch, sequence); };
}

absl::Status Roll(KernelContext& context) {
  Tensor rolled = context.TakeInput(0);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(rolled, 1, "input"));
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(context.input(1), context.input(2)));
  if (context.input(1).rank() > 1) return ExpectRank(context.input(1), 1, "shift");
  MUSTER_ASSIGN_OR_RETURN(const Integers shifts, ReadIntegers(context.input(1), "shift"));
  MUSTER_ASSIGN_OR_RETURN(const Integers axes, ReadIntegers(context.input(2), "axis"));
  Integers totals(rolled.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axes[i], rolled.rank()));
    const int64_t size = rolled.dim(axis);
    if (rolled.size() > 0) totals[axis] = (totals[axis] + shifts[i] % size + size) % size;
  }
  for (int axis = 0; axis < rolled.rank(); ++axis) {
    const int64_t shift = totals[axis];
    if (shift == 0) continue;
    Tensor next = Tensor::Like(rolled);
    CopyAlongAxis(axis, rolled, 0, rolled.dim(axis) - shift, next, shift);
    CopyAlongAxis(axis, rolled, rolled.dim(axis) - shift, shift, next, 0);
    rolled = std::move(next);
  }
  return SetResult(context, std::move(rolled));
}

// Reorders the sizes of an image's axes, or only those of its spatial axes, for another layout.
absl::StatusOr<Kernel> MakeFormatPermutation(NodeInfo& node) {
  const auto source = node.Get<std::string>("src_format", "NHWC");
  const auto target = node.Get<std::string>("dst_format", "NCHW");
  if ((source.size() != 4 && source.size() != 5) || !std::ranges::is_permutation(source, target)) {
    return InvalidArgument("cannot turn the layout ", Quote(source), " into ", Quote(target));
  }
  return [source, target](KernelContext& context) {
    const Tensor& x = context.input(0);
    std::string from = source;
    std::string to = target;
    if (x.rank() > 0 && x.dim(0) == std::ssize(source) - 2) {
      for (std::string* const format : {&from, &to}) {
        std::erase_if(*format, [](char axis) { return axis == 'N' || axis == 'C'; });
      }
    }
    const int64_t count = std::ssize(from);
    if (x.shape() != Shape{count} && x.shape() != Shape{count, 2}) {
      return InvalidArgument("sizes of shape ", x.shape(), " do not suit ", Quote(source));
    }
    Integers order;
    for (const char axis : to) order.push_back(static_cast<int64_t>(from.find(axis)));
    return SetResult(context, Gather(x, Tensor::Vector<int64_t>(order), 0));
  };
}

}  // namespace

void AddReorderOps(OpTable& ops) {
  ops.Add("DataFormatVecPermute", "x -> y", MakeFormatPermutation);
  ops.Add("InvertPermutation", "x -> y", InvertPermutation);
  ops.Add("Transpose", "x, perm -> y",
          [](KernelContext& context) {
            return SetResult(context, Permute(context.input(0), context.input(1)));
          },
          {.shape_inputs = {1}});
  ops.Add("ConjugateTranspose", "x, perm -> y", ConjugateTranspose, {.shape_inputs = {1}});
  ops.Add("ReverseV2", "tensor, axis -> output", Reverse);
  ops.Add("ReverseSequence", "input, seq_lengths -> output", MakeReverseSequence);
  ops.Add("Roll", "input, shift, axis -> output", Roll);
}

}  // namespace muster::internal
