// Feature crosses: for each example, every way to pick one value from each column.
#include <farmhash.h>

#include <algorithm>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "muster/kernels/array/sizes.h"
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

// The inputs are `sparse` lists each of indices, values and shapes, and then `dense` matrices.
absl::StatusOr<std::vector<Column>> ReadColumns(const KernelContext& context, int sparse,
                                                int dense) {
  std::vector<Column> columns;
  for (int i = 0; i < sparse; ++i) {
    const Tensor& values = context.input(sparse + i);
    MUSTER_ASSIGN_OR_RETURN(const Tensor indices, ToInt64(context.input(i), "the indices"));
    MUSTER_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(2 * sparse + i), "a shape"));
    if (indices.shape() != Shape{values.size(), 2}) {
      return InvalidArgument("indices of shape ", indices.shape(), " do not fit ", values.shape());
    }
    const auto example_of = [&](int64_t entry) { return indices.data<int64_t>()[2 * entry]; };
    MUSTER_ASSIGN_OR_RETURN(columns.emplace_back(), MakeColumn(values, shape, example_of));
  }
  for (int i = 0; i < dense; ++i) {
    const Tensor& values = context.input(3 * sparse + i);
    const auto example_of = [&](int64_t entry) { return entry / values.dim(1); };
    MUSTER_ASSIGN_OR_RETURN(columns.emplace_back(), MakeColumn(values, values.shape(), example_of));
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
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Column> columns, ReadColumns(context, sparse, dense));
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
    return SetResults(context, {indices, values, Tensor::Vector({std::ssize(counts), widest})});
  }

  int sparse;
  int dense;
  bool hashed;
  uint64_t hash_key;
  uint64_t buckets;
  std::string separator = "_X_";
};

absl::StatusOr<Kernel> MakeCross(NodeInfo& node) {
  const auto buckets = node.Get<int64_t>("num_buckets", 0);
  const Cross cross = {
      .sparse = node.Get("N", 0),
      .dense = static_cast<int>(node.Get<std::vector<DType>>("dense_types", {}).size()),
      .hashed = node.Get("hashed_output", false),
      .hash_key = static_cast<uint64_t>(node.Get<int64_t>("hash_key", 0)),
      .buckets =
          static_cast<uint64_t>(buckets > 0 ? buckets : std::numeric_limits<int64_t>::max())};
  if (node.op() == "SparseCross") return cross;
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
  ops.Add("SparseCross", Concat(kColumns, kOutputs), MakeCross);
  ops.Add("SparseCrossV2", Concat(kColumns, ", sep", kOutputs), MakeCross);
}

}  // namespace muster::internal
