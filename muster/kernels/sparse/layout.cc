// Ops that move the entries of a sparse tensor, and do no arithmetic on them.

#include <algorithm>
#include <numeric>
#include <vector>

#include "muster/kernels/array/gather.h"
#include "muster/kernels/array/scatter.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/sparse/sparse_ops.h"
#include "muster/kernels/sparse/sparse_tensor.h"

namespace muster::internal {
namespace {

absl::Status SparseToDense(KernelContext& context, bool validate_order) {
  Tensor indices = context.TakeInput(0);
  if (indices.rank() < 2) {
    MUSTER_ASSIGN_OR_RETURN(indices, indices.Reshaped({indices.size(), 1}));
  }
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(1), "output_shape"));
  if (indices.rank() != 2 || indices.dim(1) != shape.rank()) {
    return InvalidArgument("indices of shape ", indices.shape(), " do not suit the shape ", shape);
  }
  Tensor values = context.TakeInput(2);
  if (values.rank() == 0) {
    MUSTER_ASSIGN_OR_RETURN(values, Filled({indices.dim(0)}, values));
  } else if (values.shape() != Shape{indices.dim(0)}) {
    return InvalidArgument(indices.dim(0), " indices do not suit values of shape ", values.shape());
  }
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(3), 0, "default_value"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor positions, FlattenIndices(indices, shape));
  if (validate_order) MUSTER_RETURN_IF_ERROR(ExpectIncreasing(positions));
  MUSTER_ASSIGN_OR_RETURN(Tensor dense, Filled(shape, context.input(3)));
  MUSTER_RETURN_IF_ERROR(
      ScatterRows(ScatterMode::kUpdate, dense, positions.values<int64_t>(), values));
  return SetResult(context, std::move(dense));
}

absl::Status SparseReorder(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor sparse, SparseTensor::Read(context, 0));
  std::vector<int64_t> order(sparse.count());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::ranges::lexicographical_compare(sparse.index(a), sparse.index(b));
  });
  return SetResults(context, {TakeRows(sparse.indices, order), TakeRows(sparse.values, order)});
}

absl::Status SparseReshape(KernelContext& context) {
  const Tensor& indices = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const Shape original, ReadShape(context.input(1), "input_shape"));
  if (indices.rank() != 2 || indices.dim(1) != original.rank()) {
    return InvalidArgument("indices of shape ", indices.shape(), " do not suit the shape ",
                           original);
  }
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(2), 1, "new_shape"));
  MUSTER_ASSIGN_OR_RETURN(const Integers wanted, ReadIntegers(context.input(2), "new_shape"));
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, InferShape(original, Shape(wanted)));
  MUSTER_ASSIGN_OR_RETURN(const Tensor positions, FlattenIndices(indices, original));
  return SetResults(context, {ExpandPositions(positions.values<int64_t>(), shape),
                              Tensor::Vector<int64_t>(shape)});
}

absl::Status SparseFillEmptyRows(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor sparse, SparseTensor::Read(context, 0));
  const Tensor& filler = context.input(3);
  MUSTER_RETURN_IF_ERROR(ExpectRank(filler, 0, "default_value"));
  const int rank = sparse.shape.rank();
  if (rank == 0) return InvalidArgument("the sparse tensor has no rows, since it is a scalar");
  std::vector<int64_t> places(sparse.count());  // At first the entries' rows.
  for (int64_t i = 0; i < sparse.count(); ++i) places[i] = sparse.index(i)[0];
  MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(places, sparse.shape[0]));

  MUSTER_ASSIGN_OR_RETURN(Tensor empty, Tensor::Allocate(DType::kBool, {sparse.shape[0]}));
  std::vector<int64_t> next(sparse.shape[0]);  // At first the rows' lengths.
  for (const int64_t row : places) ++next[row];
  int64_t total = 0;
  for (size_t row = 0; row < next.size(); ++row) {
    empty.mutable_data<bool>()[row] = next[row] == 0;
    total += std::max<int64_t>(std::exchange(next[row], total), 1);
  }
  for (int64_t& place : places) place = next[place]++;

  MUSTER_ASSIGN_OR_RETURN(Tensor indices, Tensor::Zeros(DType::kInt64, {total, rank}));
  MUSTER_ASSIGN_OR_RETURN(Tensor values, Filled({total}, filler));
  for (int64_t row = 0; row < empty.size(); ++row) {
    if (empty.data<bool>()[row]) indices.mutable_data<int64_t>()[next[row] * rank] = row;
  }
  MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kUpdate, indices, places, sparse.indices));
  MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kUpdate, values, places, sparse.values));
  return SetResults(context, {indices, values, empty, Tensor::Vector<int64_t>(places)});
}

absl::Status SparseFillEmptyRowsGrad(KernelContext& context) {
  const Tensor& gradient = context.input(1);
  MUSTER_ASSIGN_OR_RETURN(const Tensor places, ToInt64(context.input(0), "reverse_index_map"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(places, 1, "reverse_index_map"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(gradient, 1, "grad_values"));
  MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(places.values<int64_t>(), gradient.size()));
  // Sums the gradient in two groups: 0 for the entries that were filled in, and 1 for the others.
  std::vector<int64_t> groups(gradient.size());
  for (const int64_t place : places.values<int64_t>()) groups[place] = 1;
  MUSTER_ASSIGN_OR_RETURN(Tensor sums, Tensor::Zeros(gradient.dtype(), {2}));
  MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kAdd, sums, groups, gradient));
  return SetResults(context, {Gather(gradient, places), sums.Row(0)});
}

}  // namespace

void AddSparseLayoutOps(OpTable& ops) {
  ops.Add("SparseToDense", "sparse_indices, output_shape, sparse_values, default_value -> dense",
          WithAttr(SparseToDense, "validate_indices", true));
  ops.Add("SparseReorder",
          "input_indices, input_values, input_shape -> output_indices, output_values",
          SparseReorder);
  ops.Add("SparseReshape", "input_indices, input_shape, new_shape -> output_indices, output_shape",
          SparseReshape);
  ops.Add("SparseFillEmptyRows",
          "indices, values, dense_shape, default_value -> output_indices, output_values, "
          "empty_row_indicator, reverse_index_map",
          SparseFillEmptyRows);
  ops.Add("SparseFillEmptyRowsGrad", "reverse_index_map, grad_values -> d_values, d_default_value",
          SparseFillEmptyRowsGrad);
}

}  // namespace muster::internal
