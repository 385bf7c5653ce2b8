#include "muster/kernels/array/gather.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "muster/kernels/array/array_ops.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

template <size_t kBytes>
void PickFixed(const std::byte* source, std::span<const int64_t> rows, std::byte* target) {
  for (const int64_t row : rows) {
    std::memcpy(target, source + row * kBytes, kBytes);
    target += kBytes;
  }
}

// Copies rows of `length` elements, counted from the element `from`, to follow the element `to`.
void PickRows(const Tensor& source, int64_t from, std::span<const int64_t> rows, int64_t length,
              Tensor& target, int64_t to) {
  const size_t size = ElementSize(source.dtype());
  if (const size_t bytes = length * size; bytes == 4 || bytes == 8) {
    const auto pick = bytes == 4 ? PickFixed<4> : PickFixed<8>;
    pick(source.bytes() + from * size, rows, target.mutable_bytes() + to * size);
    return;
  }
  for (const int64_t row : rows) {
    CopyElements(source, from + row * length, length, target, to);
    to += length;
  }
}

absl::StatusOr<int> CountBatchAxes(const Shape& params, const Shape& indices, int axis,
                                   int64_t batch_dims) {
  const int64_t count = batch_dims < 0 ? batch_dims + indices.rank() : batch_dims;
  if (count < 0 || count > indices.rank() || count > axis ||
      !std::equal(indices.begin(), indices.begin() + count, params.begin())) {
    return InvalidArgument("batch_dims ", batch_dims, " does not suit params of shape ", params,
                           ", indices of shape ", indices, " and axis ", axis);
  }
  return static_cast<int>(count);
}

absl::Status GatherV2(KernelContext& context, int64_t batch_dims) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "axis"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t axis, ReadInteger(context.input(2), "axis"));
  return SetResult(context, Gather(context.input(0), context.input(1), axis, batch_dims));
}

absl::StatusOr<Kernel> MakeGatherNd(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const BadIndices policy, ReadBadIndicesPolicy(node));
  return [policy](KernelContext& context) {
    return SetResult(context, GatherNd(context.input(0), context.input(1), policy));
  };
}

absl::Status DynamicPartition(KernelContext& context) {
  const Tensor& data = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const Tensor partitions, ToInt64(context.input(1), "partitions"));
  if (data.rank() < partitions.rank() ||
      data.shape().Axes(0, partitions.rank()) != partitions.shape()) {
    return InvalidArgument("the shape of data, ", data.shape(),
                           ", does not start with that of partitions, ", partitions.shape());
  }
  std::vector<std::vector<int64_t>> members(context.num_outputs());
  for (int64_t row = 0; row < partitions.size(); ++row) {
    const int64_t partition = partitions.data<int64_t>()[row];
    if (partition < 0 || partition >= context.num_outputs()) {
      return InvalidArgument("partition ", partition, " is not in [0, ", members.size(), ")");
    }
    members[partition].push_back(row);
  }
  const Shape row_shape = data.shape().AxesFrom(partitions.rank());
  for (int i = 0; i < context.num_outputs(); ++i) {
    MUSTER_ASSIGN_OR_RETURN(
        Tensor out, Tensor::Allocate(data.dtype(), row_shape.WithLeading(std::ssize(members[i]))));
    PickRows(data, 0, members[i], CountFrom(row_shape, 0), out, 0);
    context.SetOutput(i, std::move(out));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tensor> Gather(const Tensor& params, const Tensor& indices, int64_t axis,
                              int64_t batch_dims) {
  const Shape& shape = params.shape();
  MUSTER_ASSIGN_OR_RETURN(const int along, NormalizeAxis(axis, params.rank()));
  MUSTER_ASSIGN_OR_RETURN(const int batch_axes,
                          CountBatchAxes(shape, indices.shape(), along, batch_dims));
  MUSTER_ASSIGN_OR_RETURN(const Tensor wide, ToInt64(indices, "indices"));
  MUSTER_ASSIGN_OR_RETURN(
      Tensor out, Tensor::Allocate(params.dtype(), JoinShapes({shape.Axes(0, along),
                                                               indices.shape().AxesFrom(batch_axes),
                                                               shape.AxesFrom(along + 1)})));
  if (out.size() == 0) return out;
  const std::span<const int64_t> rows = wide.values<int64_t>();
  MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(rows, shape[along]));

  const int64_t blocks = CountOf(shape, 0, along);
  const int64_t blocks_per_batch = CountOf(shape, batch_axes, along);
  const int64_t picked = CountFrom(indices.shape(), batch_axes);
  const int64_t length = CountFrom(shape, along + 1);
  for (int64_t block = 0; block < blocks; ++block) {
    PickRows(params, block * shape[along] * length,
             rows.subspan(block / blocks_per_batch * picked, picked), length, out,
             block * picked * length);
  }
  return out;
}

absl::StatusOr<Tensor> FlattenIndices(const Tensor& indices, const Shape& shape,
                                      BadIndices policy) {
  const int64_t depth = indices.shape().back();
  if (depth > shape.rank()) {
    return InvalidArgument("indices of shape ", indices.shape(), " are too long for ", shape);
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor wide, ToInt64(indices, "indices"));
  MUSTER_ASSIGN_OR_RETURN(
      Tensor flat, Tensor::Allocate(DType::kInt64, indices.shape().Axes(0, indices.rank() - 1)));
  const int64_t* index = wide.data<int64_t>();
  for (int64_t& number : flat.mutable_values<int64_t>()) {
    number = 0;
    for (int axis = 0; axis < depth; ++axis) {
      if (index[axis] < 0 || index[axis] >= shape[axis]) {
        number = kIgnoredIndex;
        if (policy == BadIndices::kIgnore) break;
        return InvalidArgument("the index ", ListToString({index, index + depth}),
                               " is out of range for the shape ", shape);
      }
      number = number * shape[axis] + index[axis];
    }
    index += depth;
  }
  return flat;
}

absl::StatusOr<BadIndices> ReadBadIndicesPolicy(NodeInfo& node) {
  const auto policy = node.Get<std::string>("bad_indices_policy", "");
  if (policy == "IGNORE") return BadIndices::kIgnore;
  if (policy.empty() || policy == "DEFAULT" || policy == "ERROR") return BadIndices::kFail;
  return InvalidArgument("bad_indices_policy must be DEFAULT, ERROR or IGNORE, but is ",
                         Quote(policy));
}

absl::StatusOr<Tensor> GatherNd(const Tensor& params, const Tensor& indices, BadIndices policy) {
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(params, 1, "params"));
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(indices, 1, "indices"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor rows, FlattenIndices(indices, params.shape(), policy));
  if (rows.size() > 0 && params.size() == 0) {
    return InvalidArgument("cannot gather from empty params, of shape ", params.shape());
  }
  const Shape row_shape = params.shape().AxesFrom(static_cast<int>(indices.shape().back()));
  const Shape shape = JoinShapes({rows.shape(), row_shape});
  const std::span<const int64_t> picked = rows.values<int64_t>();
  const int64_t length = CountFrom(row_shape, 0);
  if (policy == BadIndices::kFail) {
    MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(params.dtype(), shape));
    PickRows(params, 0, picked, length, out, 0);
    return out;
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(params.dtype(), shape));
  for (int64_t i = 0; i < std::ssize(picked); ++i) {
    if (picked[i] != kIgnoredIndex)
      CopyElements(params, picked[i] * length, length, out, i * length);
  }
  return out;
}

void AddGatherOps(OpTable& ops) {
  ops.Add("Gather", "params, indices -> output", [](KernelContext& context) {
    return SetResult(context, Gather(context.input(0), context.input(1)));
  });
  ops.Add("GatherV2", "params, indices, axis -> output", WithAttr(GatherV2, "batch_dims", 0),
          {.shape_inputs = {2}});
  ops.Add("GatherNd", "params, indices -> output", MakeGatherNd);
  ops.Add("DynamicPartition", "data, partitions -> outputs*num_partitions", DynamicPartition,
          {.shape_from_data = true});
}

}  // namespace muster::internal
