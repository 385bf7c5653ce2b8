// Ops that count, for each row of a sparse or ragged tensor: its values, or its edits.
#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/math/segments.h"
#include "muster/kernels/sparse/row_splits.h"
#include "muster/kernels/sparse/sparse_ops.h"
#include "muster/kernels/sparse/sparse_tensor.h"

namespace muster::internal {
namespace {

// The values are input 1, and the last two inputs are the number of bins and the weights. Value i
// belongs to row `rows[i]` among those of shape `batch`.
absl::Status CountByRow(KernelContext& context, Shape batch, std::vector<int64_t> rows,
                        bool binary) {
  MUSTER_ASSIGN_OR_RETURN(const Integers values, ReadIntegers(context.input(1), "the values"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t bins,
                          ReadCount(context.input(context.num_inputs() - 2), "the size"));
  Tensor weights = context.input(context.num_inputs() - 1);
  if (weights.size() > 0) MUSTER_RETURN_IF_ERROR(ExpectSameShape(context.input(1), weights));
  if (weights.size() == 0 || binary) {
    MUSTER_ASSIGN_OR_RETURN(const Tensor one, Cast(Tensor::Scalar(1), weights.dtype()));
    MUSTER_ASSIGN_OR_RETURN(weights, Filled({std::ssize(values)}, one));
  }
  batch.push_back(bins);
  MUSTER_ASSIGN_OR_RETURN(Tensor zeros, Tensor::Zeros(weights.dtype(), std::move(batch)));
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] < 0) return InvalidArgument("cannot count the negative value ", values[i]);
    rows[i] = values[i] < bins ? rows[i] * bins + values[i] : -1;
  }
  const Reduction reduction = binary ? Reduction::kMax : Reduction::kSum;
  return SetResult(context, ReduceInto(std::move(zeros), reduction, weights, 1, rows));
}

absl::Status RaggedBincount(KernelContext& context, bool binary) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor splits,
                          ReadSplits(context.input(0), context.input(1).size()));
  std::vector<int64_t> rows;
  for (int64_t row = 0; row + 1 < splits.size(); ++row) {
    rows.resize(splits.data<int64_t>()[row + 1], row);
  }
  return CountByRow(context, {splits.size() - 1}, std::move(rows), binary);
}

absl::Status SparseBincount(KernelContext& context, bool binary) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor x, SparseTensor::Read(context, 0));
  if (x.shape.rank() != 1 && x.shape.rank() != 2) {
    return InvalidArgument("expected a vector or a matrix, got the shape ", x.shape);
  }
  std::vector<int64_t> rows(x.count());
  if (x.shape.rank() == 1) return CountByRow(context, {}, std::move(rows), binary);
  for (int64_t i = 0; i < x.count(); ++i) rows[i] = x.index(i)[0];
  MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(rows, x.shape[0]));
  return CountByRow(context, {x.shape[0]}, std::move(rows), binary);
}

// The values of each row that has any, by its position among those of shape `batch`.
using Sequences = std::map<int64_t, std::vector<Tensor>>;

absl::StatusOr<Sequences> GroupRows(const SparseTensor& x, const Shape& batch) {
  Sequences sequences;
  for (int64_t i = 0; i < x.count(); ++i) {
    int64_t position = 0;
    for (int axis = 0; axis < batch.rank(); ++axis) {
      MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(x.index(i).subspan(axis, 1), batch[axis]));
      position = position * batch[axis] + x.index(i)[axis];
    }
    sequences[position].push_back(x.values.Row(i));
  }
  return sequences;
}

absl::StatusOr<int64_t> Levenshtein(const KernelContext& context, std::span<const Tensor> a,
                                    std::span<const Tensor> b) {
  std::vector<int64_t> edits(b.size() + 1);
  std::iota(edits.begin(), edits.end(), 0);
  for (const Tensor& item : a) {
    MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
    int64_t diagonal = edits[0]++;
    for (size_t j = 1; j < edits.size(); ++j) {
      const int64_t replaced = diagonal + (item == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(edits[j], std::min({replaced, edits[j] + 1, edits[j - 1] + 1}));
    }
  }
  return edits.back();
}

absl::Status EditDistance(KernelContext& context, bool normalize) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor guess, SparseTensor::Read(context, 0));
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor truth, SparseTensor::Read(context, 3));
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(guess.values, truth.values));
  if (truth.shape.rank() < 2 || guess.shape.rank() != truth.shape.rank()) {
    return InvalidArgument("the shapes ", guess.shape, " and ", truth.shape,
                           " must have one rank, of 2 or more");
  }
  Shape batch;
  for (int axis = 0; axis + 1 < truth.shape.rank(); ++axis) {
    batch.push_back(std::max(guess.shape[axis], truth.shape[axis]));
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(DType::kFloat32, batch));
  MUSTER_ASSIGN_OR_RETURN(Sequences guesses, GroupRows(guess, batch));
  MUSTER_ASSIGN_OR_RETURN(Sequences truths, GroupRows(truth, batch));
  for (const auto& [row, items] : guesses) truths.try_emplace(row);
  for (const auto& [row, items] : truths) {
    MUSTER_ASSIGN_OR_RETURN(const int64_t edits, Levenshtein(context, guesses[row], items));
    out.mutable_data<float>()[row] =
        static_cast<float>(edits) / (normalize ? static_cast<float>(items.size()) : 1);
  }
  return SetResult(context, std::move(out));
}

}  // namespace

void AddCountingOps(OpTable& ops) {
  ops.Add("RaggedBincount", "splits, values, size, weights -> output",
          WithAttr(RaggedBincount, "binary_output", false));
  ops.Add("SparseBincount", "indices, values, dense_shape, size, weights -> output",
          WithAttr(SparseBincount, "binary_output", false));
  ops.Add("EditDistance",
          "hypothesis_indices, hypothesis_values, hypothesis_shape, truth_indices, truth_values, "
          "truth_shape -> output",
          WithAttr(EditDistance, "normalize", true));
}

}  // namespace muster::internal
