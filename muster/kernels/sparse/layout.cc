// Ops that move the entries of a sparse tensor, and do no arithmetic on them.

#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

#include "muster/kernels/array/gather.h"
#include "muster/kernels/array/scatter.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/sparse/sparse_ops.h"
#include "muster/kernels/sparse/sparse_tensor.h"
#include "muster/kernels/support/elements.h"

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
  const std::vector<int64_t> order = sparse.RowMajorOrder();
  return SetResults(context, {TakeRows(sparse.indices, order), TakeRows(sparse.values, order)});
}

// The inputs are the indices of all parts, then their values, and then their shapes.
absl::Status SparseConcat(KernelContext& context, int64_t dim) {
  const int count = context.num_inputs() / 3;
  if (count == 0) return InvalidArgument("there is nothing to concatenate");
  MUSTER_ASSIGN_OR_RETURN(SparseTensor whole, SparseTensor::Read(context, 0, /*step=*/count));
  const int rank = whole.shape.rank();
  MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(dim, rank));
  for (int i = 1; i < count; ++i) {
    MUSTER_ASSIGN_OR_RETURN(SparseTensor part, SparseTensor::Read(context, i, /*step=*/count));
    Shape expected = whole.shape;
    if (part.shape.rank() == rank) expected[axis] = part.shape[axis];
    if (part.shape != expected) {
      return InvalidArgument("part ", i, " has shape ", part.shape, ", but should have ", expected);
    }
    part.indices.MakeUnique();
    for (int64_t entry = 0; entry < part.count(); ++entry) {
      int64_t& coordinate = part.indices.mutable_data<int64_t>()[entry * rank + axis];
      MUSTER_ASSIGN_OR_RETURN(coordinate, AddSizes(coordinate, whole.shape[axis]));
    }
    MUSTER_ASSIGN_OR_RETURN(whole.shape[axis], AddSizes(whole.shape[axis], part.shape[axis]));
    MUSTER_ASSIGN_OR_RETURN(whole.values, Append(whole.values, part.values));
    MUSTER_ASSIGN_OR_RETURN(const Tensor flat, Append(whole.indices, part.indices));
    MUSTER_ASSIGN_OR_RETURN(whole.indices, flat.Reshaped({whole.count(), rank}));
  }
  const std::vector<int64_t> order = whole.RowMajorOrder();
  return SetResults(context, {TakeRows(whole.indices, order), TakeRows(whole.values, order),
                              Tensor::Vector<int64_t>(whole.shape)});
}

// A slice that reaches past the end is cut short.
absl::StatusOr<SparseTensor> Slice(const SparseTensor& sparse, const Integers& start,
                                   Integers size) {
  const int rank = sparse.shape.rank();
  for (int axis = 0; axis < rank; ++axis) {
    if (start[axis] < 0 || size[axis] < 0) {
      return InvalidArgument("the start and the size of axis ", axis, " must not be negative");
    }
    size[axis] = std::clamp<int64_t>(sparse.shape[axis] - start[axis], 0, size[axis]);
  }
  std::vector<int64_t> kept;
  std::vector<int64_t> coordinates;
  for (int64_t entry = 0; entry < sparse.count(); ++entry) {
    const std::span<const int64_t> index = sparse.index(entry);
    int axis = 0;
    while (axis < rank && index[axis] >= start[axis] && index[axis] - start[axis] < size[axis]) {
      ++axis;
    }
    if (axis < rank) continue;
    kept.push_back(entry);
    for (axis = 0; axis < rank; ++axis) coordinates.push_back(index[axis] - start[axis]);
  }
  SparseTensor part{.shape = Shape(size)};
  MUSTER_ASSIGN_OR_RETURN(part.indices,
                          MakeIntegers(DType::kInt64, {std::ssize(kept), rank}, coordinates));
  MUSTER_ASSIGN_OR_RETURN(part.values, TakeRows(sparse.values, kept));
  return part;
}

absl::Status SparseSlice(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor sparse, SparseTensor::Read(context, 0));
  const int rank = sparse.shape.rank();
  MUSTER_ASSIGN_OR_RETURN(const Integers start, ReadPerAxis(context.input(3), rank, "start"));
  MUSTER_ASSIGN_OR_RETURN(const Integers size, ReadPerAxis(context.input(4), rank, "size"));
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor part, Slice(sparse, start, size));
  return SetResults(context, {part.indices, part.values, Tensor::Vector<int64_t>(part.shape)});
}

// If the parts cannot be equal, the first ones are one longer.
absl::Status SparseSplit(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor sparse, SparseTensor::Read(context, 1));
  MUSTER_ASSIGN_OR_RETURN(const int64_t dim, ReadScalar<int64_t>(context.input(0), "split_dim"));
  MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(dim, sparse.shape.rank()));
  const int count = context.num_outputs() / 3;
  const int64_t length = sparse.shape[axis];
  if (count < 1 || count > length)
    return InvalidArgument("cannot split an axis of ", length, " into ", count);
  Integers start(sparse.shape.size());
  Integers size(sparse.shape.begin(), sparse.shape.end());
  for (int i = 0; i < count; ++i, start[axis] += size[axis]) {
    size[axis] = length / count + (i < length % count ? 1 : 0);
    MUSTER_ASSIGN_OR_RETURN(const SparseTensor part, Slice(sparse, start, size));
    context.SetOutput(i, part.indices);
    context.SetOutput(count + i, part.values);
    context.SetOutput(2 * count + i, Tensor::Vector<int64_t>(part.shape));
  }
  return absl::OkStatus();
}

// For each entry of an op's input, the gradient of the output's entry that lies `shift` before it,
// or zero if there is none. The gradient is the first input, and the output's indices the last.
absl::StatusOr<Tensor> GradientAt(const KernelContext& context, const Tensor& indices,
                                  const Tensor* shift) {
  const Tensor& gradient = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const Tensor from,
                          ToInt64(context.input(context.num_inputs() - 1), "indices"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor to, ToInt64(indices, "indices"));
  if (gradient.rank() != 1 || to.rank() != 2 || to.dim(1) < 1 || to.dim(1) > Tensor::kMaxRank ||
      from.shape() != Shape{gradient.size(), to.dim(1)}) {
    return InvalidArgument("indices of shapes ", to.shape(), " and ", from.shape(),
                           " do not suit a gradient of shape ", gradient.shape());
  }
  const auto rank = static_cast<int>(to.dim(1));
  MUSTER_ASSIGN_OR_RETURN(const Integers start,
                          shift != nullptr ? ReadPerAxis(*shift, rank, "start") : Integers(rank));
  std::map<Integers, int64_t> entry_at;
  for (int64_t entry = 0; entry < gradient.size(); ++entry) {
    Integers index = start;
    for (int axis = 0; axis < rank; ++axis) {
      MUSTER_ASSIGN_OR_RETURN(index[axis],
                              AddSizes(index[axis], from.data<int64_t>()[entry * rank + axis]));
    }
    entry_at.emplace(std::move(index), entry);
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(gradient.dtype(), {to.dim(0)}));
  for (int64_t entry = 0; entry < out.size(); ++entry) {
    const int64_t* const index = to.data<int64_t>() + entry * rank;
    const auto found = entry_at.find(Integers(index, index + rank));
    if (found != entry_at.end()) CopyElements(gradient, found->second, 1, out, entry);
  }
  return out;
}

absl::Status SparseSliceGrad(KernelContext& context) {
  return SetResult(context, GradientAt(context, context.input(1), &context.input(2)));
}

absl::Status SparseAddGrad(KernelContext& context) {
  return SetResults(context, {GradientAt(context, context.input(1), nullptr),
                              GradientAt(context, context.input(2), nullptr)});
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
  if (std::ranges::count(wanted, -1) > 0 && std::ranges::count(wanted, 0) > 0) {
    return InvalidArgument("cannot infer a size beside a 0 in ", ListToString(wanted));
  }
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, InferShape(original, Shape(wanted)));
  MUSTER_ASSIGN_OR_RETURN(const Tensor positions, FlattenIndices(indices, original));
  return SetResults(context, {ExpandPositions(positions.values<int64_t>(), shape),
                              Tensor::Vector<int64_t>(shape)});
}

// The inputs of the ragged op, whose indices are just row numbers.
absl::StatusOr<SparseTensor> ReadRows(const KernelContext& context) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(0), 1, "value_rowids"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor indices,
                          context.input(0).Reshaped({context.input(0).size(), 1}));
  MUSTER_ASSIGN_OR_RETURN(const int64_t rows, ReadScalar<int64_t>(context.input(2), "nrows"));
  return SparseTensor::From(indices, context.input(1), Tensor::Vector({rows}));
}

template <bool kRagged>
absl::Status FillEmptyRows(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor sparse,
                          kRagged ? ReadRows(context) : SparseTensor::Read(context, 0));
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
  return SetResults(context, {kRagged ? indices.Reshaped({total}) : indices, values, empty,
                              Tensor::Vector<int64_t>(places)});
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
          WithAttr(SparseToDense, "validate_indices", true),
          {.shape_inputs = {1}, .expands = true});
  ops.Add("SparseReorder",
          "input_indices, input_values, input_shape -> output_indices, output_values",
          SparseReorder);
  ops.Add("SparseConcat",
          "indices*N, values*N, shapes*N -> output_indices, output_values, output_shape",
          WithAttr(SparseConcat, "concat_dim"));
  ops.Add("SparseSlice",
          "indices, values, shape, start, size -> output_indices, output_values, output_shape",
          SparseSlice, {.shape_from_data = true});
  ops.Add("SparseReshape", "input_indices, input_shape, new_shape -> output_indices, output_shape",
          SparseReshape);
  ops.Add("SparseFillEmptyRows",
          "indices, values, dense_shape, default_value -> output_indices, output_values, "
          "empty_row_indicator, reverse_index_map",
          FillEmptyRows<false>, {.shape_from_data = true, .expands = true});
  ops.Add("RaggedFillEmptyRows",
          "value_rowids, values, nrows, default_value -> output_value_rowids, output_values, "
          "empty_row_indicator, reverse_index_map",
          FillEmptyRows<true>, {.shape_from_data = true, .expands = true});
  ops.Add("RaggedFillEmptyRowsGrad", "reverse_index_map, grad_values -> d_values, d_default_value",
          SparseFillEmptyRowsGrad);
  ops.Add("SparseSplit",
          "split_dim, indices, values, shape -> output_indices*num_split, output_values*num_split, "
          "output_shape*num_split",
          SparseSplit, {.shape_from_data = true});
  ops.Add("SparseSliceGrad",
          "backprop_val_grad, input_indices, input_start, output_indices -> val_grad",
          SparseSliceGrad);
  ops.Add("SparseAddGrad",
          "backprop_val_grad, a_indices, b_indices, sum_indices -> a_val_grad, b_val_grad",
          SparseAddGrad);
  ops.Add("SparseFillEmptyRowsGrad", "reverse_index_map, grad_values -> d_values, d_default_value",
          SparseFillEmptyRowsGrad);
}

}  // namespace muster::internal
