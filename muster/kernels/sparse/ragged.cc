// Ragged tensors: flat values, grouped into rows by one partition for each ragged axis.

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "muster/kernels/array/range.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/sparse/row_splits.h"
#include "muster/kernels/sparse/sparse_ops.h"
#include "muster/kernels/sparse/sparse_tensor.h"
#include "muster/kernels/support/elements.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

// The row and the column of each item of a ragged axis. Items are the rows of the next axis.
struct Partition {
  struct Place {
    int64_t row;
    int64_t column;
  };

  void Add(int64_t row) {
    const int64_t column = !items.empty() && items.back().row == row ? items.back().column + 1 : 0;
    items.push_back({row, column});
    width = std::max(width, column + 1);
  }

  std::vector<Place> items;
  int64_t width = 0;
};

Partition PartitionBySplits(std::span<const int64_t> splits) {
  Partition partition;
  partition.items.reserve(splits.back());
  for (int64_t row = 0; row + 1 < std::ssize(splits); ++row) {
    for (int64_t item = splits[row]; item < splits[row + 1]; ++item) partition.Add(row);
  }
  return partition;
}

absl::Status RaggedTensorToSparse(KernelContext& context) {
  const int ragged_rank = context.num_inputs() - 1;
  MUSTER_ASSIGN_OR_RETURN(const auto nested, ReadNestedSplits(context, ragged_rank));
  const Tensor& values = context.input(ragged_rank);
  std::vector<Partition> partitions;
  Shape shape = {nested[0].size() - 1};
  for (const Tensor& splits : nested) {
    partitions.push_back(PartitionBySplits(splits.values<int64_t>()));
    shape.push_back(partitions.back().width);
  }
  shape = JoinShapes({shape, values.shape().AxesFrom(1)});

  MUSTER_ASSIGN_OR_RETURN(Tensor indices,
                          Tensor::Allocate(DType::kInt64, {values.size(), shape.rank()}));
  for (int64_t element = 0; element < values.size(); ++element) {
    auto* const index = indices.mutable_data<int64_t>() + element * shape.rank();
    int64_t item = element;
    for (int axis = shape.rank() - 1; axis > ragged_rank; --axis) {
      index[axis] = item % shape[axis];
      item /= shape[axis];
    }
    for (int axis = ragged_rank; axis > 0; --axis) {
      index[axis] = partitions[axis - 1].items[item].column;
      item = partitions[axis - 1].items[item].row;
    }
    index[0] = item;
  }
  return SetResults(context,
                    {indices, values.Reshaped({values.size()}), Tensor::Vector<int64_t>(shape)});
}

enum class PartitionKind : uint8_t { kFirstDimSize, kValueRowIds, kRowSplits };
constexpr int kFirstPartitionInput = 3;

struct Nesting {
  int64_t num_rows = 0;
  std::vector<Partition> partitions;  // Outermost first.
};

absl::StatusOr<Partition> ReadPartition(PartitionKind kind, const Tensor& input, int64_t num_rows,
                                        int64_t num_items) {
  if (kind == PartitionKind::kRowSplits) {
    MUSTER_ASSIGN_OR_RETURN(const Tensor splits, ReadSplits(input, num_items));
    if (splits.size() - 1 != num_rows) {
      return InvalidArgument(splits.size(), " row splits cannot make ", num_rows, " rows");
    }
    return PartitionBySplits(splits.values<int64_t>());
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor rows, ToInt64(input, "row ids"));
  if (rows.shape() != Shape{num_items}) {
    return InvalidArgument("row ids of shape ", rows.shape(), " do not suit ", num_items, " items");
  }
  MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(rows.values<int64_t>(), num_rows));
  Partition partition;
  for (const int64_t row : rows.values<int64_t>()) partition.Add(row);
  return partition;
}

absl::StatusOr<Nesting> ReadNesting(const KernelContext& context,
                                    const std::vector<PartitionKind>& kinds) {
  const auto input = [&](size_t i) -> const Tensor& {
    return context.input(kFirstPartitionInput + static_cast<int>(i));
  };
  Nesting nesting;
  const bool size_given = kinds[0] == PartitionKind::kFirstDimSize;
  if (size_given) {
    MUSTER_ASSIGN_OR_RETURN(nesting.num_rows, ReadInteger(input(0), "the number of rows"));
  } else {
    nesting.num_rows = input(0).size() - 1;
  }
  int64_t num_rows = nesting.num_rows;
  for (size_t i = size_given ? 1 : 0; i < kinds.size(); ++i) {
    // Row ids do not say how many rows there are, so the partition above them does.
    int64_t num_items = input(i).size();
    if (i + 1 == kinds.size()) {
      num_items = context.input(1).dim(0);
    } else if (kinds[i] == PartitionKind::kRowSplits && num_items > 0) {
      MUSTER_ASSIGN_OR_RETURN(const Tensor splits, ToInt64(input(i), "row splits"));
      num_items = splits.values<int64_t>().back();
    }
    MUSTER_ASSIGN_OR_RETURN(nesting.partitions.emplace_back(),
                            ReadPartition(kinds[i], input(i), num_rows, num_items));
    num_rows = num_items;
  }
  return nesting;
}

// `wanted` is -1 if the rank is unknown, and has -1 for each size that is.
absl::StatusOr<Shape> DenseShape(const Tensor& wanted, const Nesting& nesting, const Shape& item) {
  Shape shape = {nesting.num_rows};
  for (const Partition& partition : nesting.partitions) shape.push_back(partition.width);
  const int outer_rank = shape.rank();
  shape = JoinShapes({shape, item});
  if (wanted.rank() == 0 && ReadInteger(wanted, "shape").value_or(0) == -1) return shape;
  MUSTER_ASSIGN_OR_RETURN(const Integers sizes, ReadPerAxis(wanted, shape.rank(), "shape"));
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (sizes[axis] != -1) shape[axis] = sizes[axis];
  }
  if (shape.AxesFrom(outer_rank) != item) {
    return InvalidArgument("the shape ", ListToString(sizes), " does not end in ", item);
  }
  return shape;
}

absl::Status RaggedTensorToTensor(KernelContext& context, const std::vector<PartitionKind>& kinds) {
  const Tensor& values = context.input(1);
  const Tensor& filler = context.input(2);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(values, 1, "values"));
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(values, filler));
  const Shape item_shape = values.shape().AxesFrom(1);
  MUSTER_RETURN_IF_ERROR(StretchedLayout(filler.shape(), item_shape).status());
  MUSTER_ASSIGN_OR_RETURN(const Nesting nesting, ReadNesting(context, kinds));
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, DenseShape(context.input(0), nesting, item_shape));
  MUSTER_ASSIGN_OR_RETURN(Tensor dense, Tensor::Allocate(values.dtype(), shape));
  MUSTER_ASSIGN_OR_RETURN(const Layout repeating, StretchedLayout(filler.shape(), shape));
  const Layout layout = DenseLayout(shape);
  CopyBox(shape, filler, repeating, dense, layout);

  const int64_t length = CountFrom(item_shape, 0);
  for (int64_t value = 0; value < values.dim(0); ++value) {
    int64_t item = value;
    int64_t offset = 0;
    auto axis = std::ssize(nesting.partitions);
    for (; axis > 0; --axis) {
      const Partition::Place& place = nesting.partitions[axis - 1].items[item];
      if (place.column >= shape[axis]) break;
      offset += place.column * layout.strides[axis];
      item = place.row;
    }
    if (axis > 0 || item >= shape[0]) continue;
    CopyElements(values, value * length, length, dense, offset + item * layout.strides[0]);
  }
  return SetResult(context, std::move(dense));
}

absl::StatusOr<Kernel> MakeRaggedTensorToTensor(NodeInfo& node) {
  std::vector<PartitionKind> kinds;
  for (const std::string& name : node.Get<std::vector<std::string>>("row_partition_types")) {
    if (name == "ROW_SPLITS") {
      kinds.push_back(PartitionKind::kRowSplits);
    } else if (name == (kinds.empty() ? "FIRST_DIM_SIZE" : "VALUE_ROWIDS")) {
      kinds.push_back(kinds.empty() ? PartitionKind::kFirstDimSize : PartitionKind::kValueRowIds);
    } else {
      return InvalidArgument("row partition ", kinds.size(), " cannot have the type ", Quote(name));
    }
  }
  if (kinds.empty() || kinds.back() == PartitionKind::kFirstDimSize ||
      std::ssize(kinds) != node.num_inputs() - kFirstPartitionInput) {
    return InvalidArgument("row_partition_types must name each partition, one at least ragged");
  }
  return [kinds](KernelContext& context) { return RaggedTensorToTensor(context, kinds); };
}

// Each of the three inputs is a scalar, or has an element for each row.
template <typename T>
absl::Status MakeRanges(KernelContext& context, int64_t num_rows, DType splits_dtype) {
  const auto at = [&](int input, int64_t row) {
    return context.input(input).data<T>()[context.input(input).rank() == 0 ? 0 : row];
  };
  std::vector<int64_t> splits = {0};
  for (int64_t row = 0; row < num_rows; ++row) {
    MUSTER_ASSIGN_OR_RETURN(int64_t end, RangeLength(at(0, row), at(1, row), at(2, row)));
    MUSTER_ASSIGN_OR_RETURN(end, AddSizes(splits.back(), end));
    splits.push_back(end);
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor narrowed, MakeIntegers(splits_dtype, {num_rows + 1}, splits));
  MUSTER_ASSIGN_OR_RETURN(Tensor values, Tensor::Allocate(kDTypeOf<T>, {splits.back()}));
  // Unlike Range, TensorFlow adds step by step here, which rounds differently.
  T* const out = values.mutable_data<T>();
  for (int64_t row = 0; row < num_rows; ++row) {
    for (int64_t i = splits[row]; i < splits[row + 1]; ++i) {
      out[i] = i == splits[row] ? at(0, row) : out[i - 1] + at(2, row);
    }
  }
  return SetResults(context, {narrowed, values});
}

absl::Status RaggedRange(KernelContext& context, DType splits_dtype) {
  const Tensor* vector = nullptr;
  for (int i = 0; i < context.num_inputs(); ++i) {
    const Tensor& input = context.input(i);
    MUSTER_RETURN_IF_ERROR(ExpectSameDType(context.input(0), input));
    if (input.rank() == 0) continue;
    MUSTER_RETURN_IF_ERROR(ExpectRank(input, 1, "each of starts, limits and deltas"));
    if (vector != nullptr) MUSTER_RETURN_IF_ERROR(ExpectSameShape(*vector, input));
    vector = &input;
  }
  return Dispatch(kIndices | kWideFloats, context.input(0).dtype(), [&]<typename T>() {
    return MakeRanges<T>(context, vector != nullptr ? vector->size() : 1, splits_dtype);
  });
}

absl::Status RaggedGather(KernelContext& context) {
  const int ragged_rank = context.num_inputs() - 2;
  MUSTER_ASSIGN_OR_RETURN(const auto nested, ReadNestedSplits(context, ragged_rank));
  MUSTER_ASSIGN_OR_RETURN(const Tensor indices, ToInt64(context.input(ragged_rank + 1), "indices"));
  MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(indices.values<int64_t>(), nested[0].size() - 1));
  if (indices.rank() == 0 || context.num_outputs() != indices.rank() + ragged_rank) {
    return InvalidArgument("indices of shape ", indices.shape(), " cannot give a ragged rank of ",
                           context.num_outputs() - 1);
  }
  int output = 0;
  const auto emit = [&](const std::vector<int64_t>& splits) {
    MUSTER_ASSIGN_OR_RETURN(Tensor narrowed,
                            MakeIntegers(context.input(0).dtype(), {std::ssize(splits)}, splits));
    context.SetOutput(output++, std::move(narrowed));
    return absl::OkStatus();
  };
  // The inner axes of the indices become rows of equal length.
  for (int axis = 1; axis < indices.rank(); ++axis) {
    std::vector<int64_t> splits(static_cast<size_t>(CountOf(indices.shape(), 0, axis)) + 1);
    for (size_t row = 1; row < splits.size(); ++row) {
      splits[row] = splits[row - 1] + indices.dim(axis);
    }
    MUSTER_RETURN_IF_ERROR(emit(splits));
  }
  std::vector<int64_t> rows(indices.data<int64_t>(), indices.data<int64_t>() + indices.size());
  for (const Tensor& level : nested) {
    const auto* const starts = level.data<int64_t>();
    std::vector<int64_t> splits = {0};
    for (const int64_t row : rows) {
      MUSTER_ASSIGN_OR_RETURN(const int64_t end,
                              AddSizes(splits.back(), starts[row + 1] - starts[row]));
      splits.push_back(end);
    }
    MUSTER_RETURN_IF_ERROR(emit(splits));
    std::vector<int64_t> items(splits.back());
    for (size_t i = 0; i < rows.size(); ++i) {
      std::iota(items.begin() + splits[i], items.begin() + splits[i + 1], starts[rows[i]]);
    }
    rows = std::move(items);
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor values, TakeRows(context.input(ragged_rank), rows));
  context.SetOutput(output, std::move(values));
  return absl::OkStatus();
}

}  // namespace

void AddRaggedOps(OpTable& ops) {
  ops.Add("RaggedTensorToSparse",
          "rt_nested_splits*, rt_dense_values -> sparse_indices, sparse_values, sparse_dense_shape",
          RaggedTensorToSparse, {.shape_from_data = true});
  ops.Add("RaggedTensorToTensor", "shape, values, default_value, row_partition_tensors* -> result",
          MakeRaggedTensorToTensor, {.shape_from_data = true, .expands = true});
  ops.Add("RaggedRange", "starts, limits, deltas -> rt_nested_splits, rt_dense_values",
          WithAttr(RaggedRange, "Tsplits", DType::kInt64),
          {.shape_from_data = true, .expands = true});
  ops.Add("RaggedGather",
          "params_nested_splits*, params_dense_values, indices -> "
          "output_nested_splits*OUTPUT_RAGGED_RANK, output_dense_values",
          RaggedGather, {.shape_from_data = true});
}

}  // namespace muster::internal
