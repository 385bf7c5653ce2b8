#include "muster/kernels/array/pad.h"

#include <algorithm>
#include <string>

#include "muster/kernels/array/array_ops.h"
#include "muster/kernels/array/gather.h"
#include "muster/kernels/array/scatter.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"

namespace muster::internal {
namespace {

// Where the inside, which is not empty, lies in a tensor of the padded shape.
Layout InnerLayout(const Shape& padded, const Margins& margins) {
  Layout layout = DenseLayout(padded);
  for (int axis = 0; axis < padded.rank(); ++axis) {
    layout.offset += margins.before[axis] * layout.strides[axis];
  }
  return layout;
}

absl::StatusOr<Shape> InnerShape(const Shape& padded, const Margins& margins) {
  Shape shape = padded;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (margins.after[axis] > padded[axis] - margins.before[axis]) {
      return InvalidArgument("cannot take ", margins.before[axis], " and ", margins.after[axis],
                             " from axis ", axis, " of the shape ", padded);
    }
    shape[axis] -= margins.before[axis] + margins.after[axis];
  }
  return shape;
}

absl::Status PadWithConstant(KernelContext& context) {
  const Tensor& input = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const Margins margins,
                          Margins::Read(context.input(1), input.rank(), "paddings"));
  const Tensor* const value = context.num_inputs() > 2 ? &context.input(2) : nullptr;
  if (value != nullptr) {
    MUSTER_RETURN_IF_ERROR(ExpectRank(*value, 0, "constant_values"));
    MUSTER_RETURN_IF_ERROR(ExpectSameDType(input, *value));
  }
  return SetResult(context, Pad(input, margins, value));
}

// For each position of a mirrored axis, the one that it copies. `skip` is 1 to leave out the edge.
absl::StatusOr<Tensor> MirrorIndices(int64_t size, int64_t before, int64_t after, int skip) {
  if (std::max(before, after) > size - skip) {
    return InvalidArgument("cannot mirror ", std::max(before, after),
                           " positions of an axis of size ", size);
  }
  MUSTER_ASSIGN_OR_RETURN(int64_t total, AddSizes(size, before));
  MUSTER_ASSIGN_OR_RETURN(total, AddSizes(total, after));
  MUSTER_ASSIGN_OR_RETURN(Tensor indices, Tensor::Allocate(DType::kInt64, {total}));
  int64_t at = -before;
  for (int64_t& index : indices.mutable_values<int64_t>()) {
    index = at < 0 ? skip - 1 - at : at < size ? at : 2 * size - 1 - skip - at;
    ++at;
  }
  return indices;
}

absl::StatusOr<Tensor> MirrorPad(Tensor padded, const Margins& margins, int skip) {
  for (int axis = 0; axis < padded.rank(); ++axis) {
    if (margins.before[axis] == 0 && margins.after[axis] == 0) continue;
    MUSTER_ASSIGN_OR_RETURN(
        const Tensor indices,
        MirrorIndices(padded.dim(axis), margins.before[axis], margins.after[axis], skip));
    MUSTER_ASSIGN_OR_RETURN(padded, Gather(padded, indices, axis));
  }
  return padded;
}

absl::StatusOr<Tensor> MirrorPadGrad(Tensor gradient, const Margins& margins, int skip) {
  MUSTER_ASSIGN_OR_RETURN(const Shape inner, InnerShape(gradient.shape(), margins));
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (inner[axis] == gradient.dim(axis)) continue;
    MUSTER_ASSIGN_OR_RETURN(const Tensor indices, MirrorIndices(inner[axis], margins.before[axis],
                                                                margins.after[axis], skip));
    Shape shape = gradient.shape();
    shape[axis] = inner[axis];
    MUSTER_ASSIGN_OR_RETURN(Tensor folded, Tensor::Zeros(gradient.dtype(), shape));
    Integers rows;
    const int64_t blocks = folded.size() == 0 ? 0 : CountOf(shape, 0, axis);
    for (int64_t block = 0; block < blocks; ++block) {
      for (const int64_t i : indices.values<int64_t>()) rows.push_back(block * inner[axis] + i);
    }
    MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kAdd, folded, rows, gradient));
    gradient = std::move(folded);
  }
  return gradient;
}

KernelFactory Mirroring(absl::StatusOr<Tensor> (*run)(Tensor, const Margins&, int)) {
  return [run](NodeInfo& node) -> absl::StatusOr<Kernel> {
    const auto mode = node.Get<std::string>("mode");
    if (mode != "REFLECT" && mode != "SYMMETRIC") {
      return InvalidArgument("mode must be REFLECT or SYMMETRIC, but is ", Quote(mode));
    }
    return [run, skip = mode == "REFLECT" ? 1 : 0](KernelContext& context) -> absl::Status {
      MUSTER_ASSIGN_OR_RETURN(const Margins margins,
                              Margins::Read(context.input(1), context.input(0).rank(), "paddings"));
      return SetResult(context, run(context.TakeInput(0), margins, skip));
    };
  };
}

}  // namespace

absl::StatusOr<Margins> Margins::Read(const Tensor& matrix, int64_t rank, std::string_view what) {
  if (matrix.shape() != Shape{rank, 2}) {
    return InvalidArgument(what, " must have shape [", rank, ",2], but has shape ", matrix.shape());
  }
  MUSTER_ASSIGN_OR_RETURN(const Integers pairs, ReadIntegers(matrix, what));
  Margins margins;
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (pairs[i] < 0) return InvalidArgument(what, " must not be negative: ", matrix.ToString());
    (i % 2 == 0 ? margins.before : margins.after).push_back(pairs[i]);
  }
  return margins;
}

absl::StatusOr<Tensor> Pad(const Tensor& input, const Margins& margins, const Tensor* value) {
  Shape shape = input.shape();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    MUSTER_ASSIGN_OR_RETURN(shape[axis], AddSizes(shape[axis], margins.before[axis]));
    MUSTER_ASSIGN_OR_RETURN(shape[axis], AddSizes(shape[axis], margins.after[axis]));
  }
  if (shape == input.shape()) return input;
  MUSTER_ASSIGN_OR_RETURN(
      Tensor out, value != nullptr ? Filled(shape, *value) : Tensor::Zeros(input.dtype(), shape));
  if (input.size() == 0) return out;
  CopyBox(input.shape(), input, DenseLayout(input.shape()), out, InnerLayout(shape, margins));
  return out;
}

absl::StatusOr<Tensor> Crop(const Tensor& input, const Margins& margins) {
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, InnerShape(input.shape(), margins));
  if (shape.ElementCount() == 0) return Tensor::Allocate(input.dtype(), shape);
  return ReadBox(shape, input, InnerLayout(input.shape(), margins), shape);
}

void AddPadOps(OpTable& ops) {
  ops.Add("Pad", "input, paddings -> output", PadWithConstant,
          {.shape_inputs = {1}, .expands = true});
  ops.Add("PadV2", "input, paddings, constant_values -> output", PadWithConstant,
          {.shape_inputs = {1}, .expands = true});
  ops.Add("MirrorPad", "input, paddings -> output", Mirroring(MirrorPad),
          {.shape_inputs = {1}, .expands = true});
  ops.Add("MirrorPadGrad", "input, paddings -> output", Mirroring(MirrorPadGrad),
          {.shape_inputs = {1}, .expands = true});
}

}  // namespace muster::internal
