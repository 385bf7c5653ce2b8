// Feature crosses: for each example, every way to pick one value from each column.
#include <farmhash.h>

#include <algorithm>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/sparse/row_splits.h"
#include "muster/kernels/sparse/sparse_ops.h"
#include "muster/kernels/sparse/sparse_tensor.h"

namespace muster::internal {
namespace {

struct Column {
  int64_t Count(int64_t example) const { return splits[example + 1] - splits[example]; }

  std::string Text(int64_t i) const {
    return values.dtype() == DType::kString ? values.data<std::string>()[i]
                                            : Concat(values.data<int64_t>()[i]);
  }

  uint64_t Hash(int64_t i) const {
    if (values.dtype() == DType::kInt64) return values.data<int64_t>()[i];
    const std::string& text = values.data<std::string>()[i];
    return util::Fingerprint64(text.data(), text.size());
  }

  Tensor values;                // int64 or str.
  std::vector<int64_t> splits;  // Where each example's values start, and the last one's end.
};

absl::StatusOr<Column> MakeColumn(const Tensor& values, const Shape& shape,
                                  absl::FunctionRef<int64_t(int64_t)> example_of) {
  if (shape.rank() != 2 || (values.dtype() != DType::kInt64 && values.dtype() != DType::kString)) {
    return InvalidArgument("a column must be a matrix of int64 or str, not ", values.dtype(),
                           shape);
  }
  // The splits must fit in memory, as a tensor of them would.
  MUSTER_RETURN_IF_ERROR(Tensor::Allocate(DType::kInt64, {shape[0]}).status());
  Column column = {values, {0}};
  for (int64_t i = 0; i < values.size(); ++i) {
    const int64_t example = example_of(i);
    if (example < std::ssize(column.splits) - 1 || example >= shape[0]) {
      return InvalidArgument("row ", example, " is out of order, or beyond the shape ", shape);
    }
    column.splits.resize(example + 1, i);
  }
  column.splits.resize(shape[0] + 1, values.size());
  return column;
}

absl::StatusOr<Column> SparseColumn(const KernelContext& context, int first, int step) {
  const Tensor& values = context.input(first + step);
  MUSTER_ASSIGN_OR_RETURN(const Tensor indices, ToInt64(context.input(first), "the indices"));
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(first + 2 * step), "a shape"));
  if (indices.shape() != Shape{values.size(), 2}) {
    return InvalidArgument("indices of shape ", indices.shape(), " do not fit ", values.shape());
  }
  return MakeColumn(values, shape,
                    [&](int64_t entry) { return indices.data<int64_t>()[2 * entry]; });
}

absl::StatusOr<Column> DenseColumn(const Tensor& values) {
  return MakeColumn(values, values.shape(), [&](int64_t entry) { return entry / values.dim(1); });
}

absl::StatusOr<Column> RaggedColumn(const Tensor& values, const Tensor& row_splits) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor splits, ReadSplits(row_splits, values.size()));
  const std::span<const int64_t> starts = splits.values<int64_t>();
  return MakeColumn(values, {splits.size() - 1, 0}, [&](int64_t entry) {
    return std::ranges::upper_bound(starts, entry) - starts.begin() - 1;
  });
}

// `order` has a letter for each column: R, S or D. The inputs are the values and the splits of the
// ragged ones, the indices, values and shapes of the sparse ones, and then the dense ones.
absl::StatusOr<std::vector<Column>> ReadColumns(const KernelContext& context,
                                                std::string_view order) {
  const auto ragged = static_cast<int>(std::ranges::count(order, 'R'));
  const auto sparse = static_cast<int>(std::ranges::count(order, 'S'));
  int next_ragged = 0;
  int next_sparse = 2 * ragged;
  int next_dense = next_sparse + 3 * sparse;
  const auto read = [&](char kind) {
    if (kind == 'S') return SparseColumn(context, next_sparse++, sparse);
    if (kind != 'R') return DenseColumn(context.input(next_dense++));
    const int values = next_ragged++;
    return RaggedColumn(context.input(values), context.input(ragged + values));
  };
  std::vector<Column> columns;
  for (const char kind : order) {
    MUSTER_ASSIGN_OR_RETURN(columns.emplace_back(), read(kind));
  }
  const auto differs = [&](const Column& c) { return c.splits.size() != columns[0].splits.size(); };
  if (columns.empty() || std::ranges::any_of(columns, differs)) {
    return InvalidArgument("there must be columns, all with the same number of rows");
  }
  return columns;
}

absl::StatusOr<int64_t> CountCrosses(std::span<const Column> columns, int64_t example) {
  int64_t count = 1;
  for (const Column& column : columns) {
    MUSTER_ASSIGN_OR_RETURN(count, MultiplySizes(count, column.Count(example)));
  }
  return count;
}

// TensorFlow's way to make one fingerprint of two.
uint64_t CombineHashes(uint64_t first, uint64_t second) {
  constexpr uint64_t kMultiplier = 0xC6A4A7935BD1E995;
  const auto fold = [](uint64_t word) { return word ^ word >> 47; };
  const uint64_t mixed = first ^ kMultiplier ^ fold(second * kMultiplier) * kMultiplier;
  return fold(fold(mixed * kMultiplier) * kMultiplier);
}

struct Cross {
  // Cross number `which` of `count`, in which the last column varies fastest.
  void Write(std::span<const Column> columns, int64_t example, int64_t which, int64_t count,
             Tensor& out, int64_t index) const {
    uint64_t hash = hash_key;
    std::string text;
    for (const Column& column : columns) {
      count /= column.Count(example);
      const int64_t pick = column.splits[example] + which / count % column.Count(example);
      if (hashed) {
        hash = CombineHashes(hash, column.Hash(pick));
      } else {
        text += &column == columns.data() ? column.Text(pick) : separator + column.Text(pick);
      }
    }
    if (hashed) {
      out.mutable_data<int64_t>()[index] = static_cast<int64_t>(hash % buckets);
    } else {
      out.mutable_data<std::string>()[index] = std::move(text);
    }
  }

  absl::Status operator()(KernelContext& context) const {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Column> columns, ReadColumns(context, order));
    std::vector<int64_t> counts(columns[0].splits.size() - 1);
    int64_t total = 0;
    int64_t widest = 0;
    for (int64_t example = 0; example < std::ssize(counts); ++example) {
      MUSTER_ASSIGN_OR_RETURN(counts[example], CountCrosses(columns, example));
      MUSTER_ASSIGN_OR_RETURN(total, AddSizes(total, counts[example]));
      widest = std::max(widest, counts[example]);
    }
    MUSTER_ASSIGN_OR_RETURN(Tensor indices, Tensor::Allocate(DType::kInt64, {total, 2}));
    MUSTER_ASSIGN_OR_RETURN(Tensor values,
                            Tensor::Allocate(hashed ? DType::kInt64 : DType::kString, {total}));
    for (int64_t example = 0, next = 0; next < total; ++example) {
      for (int64_t which = 0; which < counts[example]; ++which, ++next) {
        MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
        indices.mutable_data<int64_t>()[2 * next] = example;
        indices.mutable_data<int64_t>()[2 * next + 1] = which;
        Write(columns, example, which, counts[example], values, next);
      }
    }
    if (context.num_outputs() == 2)
      return SetResults(context, {values, RowSplits(counts, splits_dtype)});
    return SetResults(context, {indices, values, Tensor::Vector({std::ssize(counts), widest})});
  }

  std::string order;
  DType splits_dtype;  // If the result is ragged.
  bool hashed;
  uint64_t hash_key;
  uint64_t buckets;
  std::string separator = "_X_";
};

absl::StatusOr<Kernel> MakeCross(NodeInfo& node) {
  const auto buckets = node.Get<int64_t>("num_buckets", 0);
  const bool ragged = node.op() == "RaggedCross";
  const std::string order =
      ragged ? node.Get<std::string>("input_order")
             : std::string(node.Get("N", 0), 'S') +
                   std::string(node.Get<std::vector<DType>>("dense_types", {}).size(), 'D');
  if (ragged &&
      std::ssize(order) + std::ranges::count(order, 'R') + 2 * std::ranges::count(order, 'S') !=
          node.num_inputs()) {
    return InvalidArgument("the input_order ", Quote(order), " does not fit ", node.num_inputs(),
                           " inputs");
  }
  const Cross cross = {
      .order = order,
      .splits_dtype = ragged ? node.Get<DType>("out_row_splits_type") : DType::kInvalid,
      .hashed = node.Get("hashed_output", false),
      .hash_key = static_cast<uint64_t>(node.Get<int64_t>("hash_key", 0)),
      .buckets =
          static_cast<uint64_t>(buckets > 0 ? buckets : std::numeric_limits<int64_t>::max())};
  if (node.op() != "SparseCrossV2") return cross;
  return [cross](KernelContext& context) {
    Cross joined = cross;
    MUSTER_ASSIGN_OR_RETURN(
        joined.separator, ReadScalar<std::string>(context.input(context.num_inputs() - 1), "sep"));
    return joined(context);
  };
}

}  // namespace

void AddCrossOps(OpTable& ops) {
  constexpr std::string_view kColumns = "indices*N, values*N, shapes*N, dense_inputs*dense_types";
  constexpr std::string_view kOutputs = " -> output_indices, output_values, output_shape";
  ops.Add("SparseCross", Concat(kColumns, kOutputs), MakeCross, {.shape_from_data = true});
  ops.Add("RaggedCross",
          "ragged_values*ragged_values_types, ragged_row_splits*ragged_splits_types, "
          "sparse_indices*Nsparse, sparse_values*sparse_values_types, sparse_shape*Nsparse, "
          "dense_inputs*dense_types -> output_values, output_row_splits",
          MakeCross, {.shape_from_data = true});
  ops.Add("SparseCrossV2", Concat(kColumns, ", sep", kOutputs), MakeCross,
          {.shape_from_data = true});
}

}  // namespace muster::internal
