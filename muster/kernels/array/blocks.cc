// Ops that move blocks of space into the batch or the depth, and back.

#include <algorithm>
#include <array>
#include <string>

#include "muster/kernels/array/array_ops.h"
#include "muster/kernels/array/pad.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"

namespace muster::internal {
namespace {

// Sees the input as `split`, permutes those axes, and merges them into `merged`.
absl::StatusOr<Tensor> Rearrange(const Tensor& input, Shape split, std::span<const int64_t> order,
                                 Shape merged) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor parts, input.Reshaped(std::move(split)));
  MUSTER_ASSIGN_OR_RETURN(Tensor moved, Transpose(parts, order));
  return std::move(moved).Reshaped(std::move(merged));
}

struct Blocking {
  Shape block;
  Margins margins;  // For every axis of the input.
};

absl::StatusOr<Blocking> ReadBlocking(const KernelContext& context, std::string_view margins_name) {
  Blocking blocking;
  MUSTER_ASSIGN_OR_RETURN(blocking.block, ReadShape(context.input(1), "block_shape"));
  if (blocking.block.ElementCount() == 0) {
    return InvalidArgument("block_shape must be positive, but is ", blocking.block);
  }
  const Tensor& input = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(input, blocking.block.rank() + 1, "input"));
  MUSTER_ASSIGN_OR_RETURN(blocking.margins,
                          Margins::Read(context.input(2), blocking.block.rank(), margins_name));
  for (Integers* side : {&blocking.margins.before, &blocking.margins.after}) {
    side->insert(side->begin(), 0);
    side->resize(input.rank());
  }
  return blocking;
}

absl::Status SpaceToBatch(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Blocking blocking, ReadBlocking(context, "paddings"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor padded, Pad(context.input(0), blocking.margins, nullptr));
  const Shape& block = blocking.block;
  const int rank = block.rank();
  Shape merged = padded.shape();
  MUSTER_ASSIGN_OR_RETURN(merged[0], MultiplySizes(merged[0], CountFrom(block, 0)));
  // From [batch, rows, block rows, ..., rest] to [block rows, ..., batch, rows, ..., rest].
  Shape split = {padded.dim(0)};
  Integers order(2 * rank + 2);
  for (int i = 0; i < rank; ++i) {
    if (merged[i + 1] % block[i] != 0) {
      return InvalidArgument("blocks of ", block, " do not divide the padded shape ",
                             padded.shape());
    }
    merged[i + 1] /= block[i];
    split.insert(split.end(), {merged[i + 1], block[i]});
    order[i] = 2 * i + 2;
    order[rank + 1 + i] = 2 * i + 1;
  }
  split.push_back(CountFrom(padded.shape(), rank + 1));
  order.back() = 2 * rank + 1;
  return SetResult(context, Rearrange(padded, std::move(split), order, std::move(merged)));
}

absl::Status BatchToSpace(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Blocking blocking, ReadBlocking(context, "crops"));
  const Tensor& input = context.input(0);
  const Shape& block = blocking.block;
  const int rank = block.rank();
  if (input.dim(0) % CountFrom(block, 0) != 0) {
    return InvalidArgument("blocks of ", block, " do not divide a batch of ", input.dim(0));
  }
  Shape merged = input.shape();
  merged[0] /= CountFrom(block, 0);
  Shape split = JoinShapes({block, merged.Axes(0, rank + 1), {CountFrom(merged, rank + 1)}});
  Integers order = {rank};
  for (int i = 0; i < rank; ++i) {
    order.insert(order.end(), {rank + 1 + i, i});
    MUSTER_ASSIGN_OR_RETURN(merged[i + 1], MultiplySizes(merged[i + 1], block[i]));
  }
  order.push_back(2 * rank + 1);
  MUSTER_ASSIGN_OR_RETURN(const Tensor whole,
                          Rearrange(input, std::move(split), order, std::move(merged)));
  return SetResult(context, Crop(whole, blocking.margins));
}

constexpr std::array<int64_t, 6> kSwapInnerAxes = {0, 1, 3, 2, 4, 5};

absl::StatusOr<Tensor> SpaceToDepth(const Tensor& input, int64_t block) {
  if (input.dim(1) % block != 0 || input.dim(2) % block != 0) {
    return InvalidArgument("blocks of ", block, " do not divide images of shape ", input.shape());
  }
  const int64_t rows = input.dim(1) / block;
  const int64_t columns = input.dim(2) / block;
  MUSTER_ASSIGN_OR_RETURN(const int64_t depth, MultiplySizes(input.dim(3), block * block));
  return Rearrange(input, {input.dim(0), rows, block, columns, block, input.dim(3)}, kSwapInnerAxes,
                   {input.dim(0), rows, columns, depth});
}

absl::StatusOr<Tensor> DepthToSpace(const Tensor& input, int64_t block) {
  if (input.dim(3) % (block * block) != 0) {
    return InvalidArgument("square blocks of ", block, " do not divide a depth of ", input.dim(3));
  }
  const int64_t depth = input.dim(3) / (block * block);
  MUSTER_ASSIGN_OR_RETURN(const int64_t rows, MultiplySizes(input.dim(1), block));
  MUSTER_ASSIGN_OR_RETURN(const int64_t columns, MultiplySizes(input.dim(2), block));
  return Rearrange(input, {input.dim(0), input.dim(1), input.dim(2), block, block, depth},
                   kSwapInnerAxes, {input.dim(0), rows, columns, depth});
}

KernelFactory OnImages(absl::StatusOr<Tensor> (*run)(const Tensor&, int64_t)) {
  return [run](NodeInfo& node) -> absl::StatusOr<Kernel> {
    const int block = node.Get<int>("block_size");
    if (block < 2) return InvalidArgument("block_size must be 2 or more, but is ", block);
    if (const auto format = node.Get<std::string>("data_format", "NHWC"); format != "NHWC") {
      return InvalidArgument("data_format must be NHWC, but is ", Quote(format));
    }
    return [run, block](KernelContext& context) {
      MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(0), 4, "input"));
      return SetResult(context, run(context.input(0), block));
    };
  };
}

}  // namespace

void AddBlockOps(OpTable& ops) {
  ops.Add("SpaceToBatchND", "input, block_shape, paddings -> output", SpaceToBatch,
          {.shape_inputs = {1, 2}, .expands = true});
  ops.Add("BatchToSpaceND", "input, block_shape, crops -> output", BatchToSpace,
          {.shape_inputs = {1, 2}});
  ops.Add("SpaceToDepth", "input -> output", OnImages(SpaceToDepth));
  ops.Add("DepthToSpace", "input -> output", OnImages(DepthToSpace));
}

}  // namespace muster::internal
