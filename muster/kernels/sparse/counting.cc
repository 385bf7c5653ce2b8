// Ops that count, for each row of a tensor: its values, or its edits.
#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "muster/kernels/array/gather.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/reductions/segments.h"
#include "muster/kernels/sparse/row_splits.h"
#include "muster/kernels/sparse/sparse_ops.h"
#include "muster/kernels/sparse/sparse_tensor.h"

namespace muster::internal {
namespace {

// Integers to count. Each belongs to a row, by its position among those of shape `batch`.
struct Counted {
  Tensor values;
  Shape batch;
  std::vector<int64_t> rows;
};

absl::StatusOr<Counted> ReadDense(const KernelContext& context) {
  const Tensor& values = context.input(0);
  if (values.rank() == 1) return Counted{values, {}, std::vector<int64_t>(values.size())};
  if (values.rank() != 2 || values.dim(0) == 0) {
    return InvalidArgument("expected a vector or a matrix with rows, got ", values.TypeString());
  }
  Counted counted = {values, {values.dim(0)}};
  for (int64_t i = 0; i < values.size(); ++i) counted.rows.push_back(i / values.dim(1));
  return counted;
}

absl::StatusOr<Counted> ReadRagged(const KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor splits,
                          ReadSplits(context.input(0), context.input(1).size()));
  Counted counted = {context.input(1), {splits.size() - 1}};
  for (int64_t row = 0; row + 1 < splits.size(); ++row) {
    counted.rows.resize(splits.data<int64_t>()[row + 1], row);
  }
  return counted;
}

absl::StatusOr<Counted> ReadSparse(const KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor x, SparseTensor::Read(context, 0));
  if (x.shape.rank() != 1 && x.shape.rank() != 2) {
    return InvalidArgument("expected a vector or a matrix, got the shape ", x.shape);
  }
  std::vector<int64_t> rows(x.count());
  if (x.shape.rank() == 1) return Counted{x.values, {}, std::move(rows)};
  for (int64_t i = 0; i < x.count(); ++i) rows[i] = x.index(i)[0];
  MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(rows, x.shape[0]));
  return Counted{x.values, {x.shape[0]}, std::move(rows)};
}

// Unlike SparseBincount, the op with a sparse result checks every coordinate.
absl::StatusOr<Counted> ReadCheckedSparse(const KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor x, SparseTensor::Read(context, 0));
  MUSTER_RETURN_IF_ERROR(FlattenIndices(x.indices, x.shape).status());
  return ReadSparse(context);
}

using CountedReader = absl::StatusOr<Counted> (*)(const KernelContext&);

absl::StatusOr<Integers> ReadBins(const Counted& counted) {
  MUSTER_ASSIGN_OR_RETURN(Integers values, ReadIntegers(counted.values, "the values"));
  for (const int64_t value : values) {
    if (value < 0) return InvalidArgument("cannot count the negative value ", value);
  }
  return values;
}

// Adds the weight of value i, from the last input, to element `places[i]` of `totals`, unless that
// is negative.
absl::StatusOr<Tensor> Tally(const KernelContext& context, const Counted& counted, bool binary,
                             std::span<const int64_t> places, Tensor totals) {
  Tensor weights = context.input(context.num_inputs() - 1);
  if (weights.size() > 0) MUSTER_RETURN_IF_ERROR(ExpectSameShape(counted.values, weights));
  if (weights.size() == 0 || binary) {
    MUSTER_ASSIGN_OR_RETURN(const Tensor one, Cast(Tensor::Scalar(1), weights.dtype()));
    MUSTER_ASSIGN_OR_RETURN(weights, Filled({std::ssize(places)}, one));
  }
  const Reduction reduction = binary ? Reduction::kMax : Reduction::kSum;
  return ReduceInto(std::move(totals), reduction, weights, 1, places);
}

// The last two inputs are the number of bins and the weights.
template <CountedReader kRead>
absl::Status CountDensely(KernelContext& context, bool binary) {
  const int last = context.num_inputs() - 1;
  MUSTER_ASSIGN_OR_RETURN(const Counted counted, kRead(context));
  MUSTER_ASSIGN_OR_RETURN(Integers places, ReadBins(counted));
  MUSTER_ASSIGN_OR_RETURN(const int64_t bins, ReadCount(context.input(last - 1), "the size"));
  MUSTER_ASSIGN_OR_RETURN(Tensor zeros, Tensor::Zeros(context.input(last).dtype(),
                                                      JoinShapes({counted.batch, {bins}})));
  for (size_t i = 0; i < places.size(); ++i) {
    places[i] = places[i] < bins ? counted.rows[i] * bins + places[i] : -1;
  }
  return SetResult(context, Tally(context, counted, binary, places, std::move(zeros)));
}

// Gives a sparse tensor of the bins that any value falls in.
struct SparseCounter {
  absl::Status operator()(KernelContext& context) const {
    MUSTER_ASSIGN_OR_RETURN(const Counted counted, read(context));
    MUSTER_ASSIGN_OR_RETURN(Integers places, ReadBins(counted));
    std::map<std::pair<int64_t, int64_t>, int64_t> entries;  // By row and bin.
    int64_t highest = 0;
    for (size_t i = 0; i < places.size(); ++i) {
      if (most_bins >= 0 && places[i] >= most_bins) continue;
      entries.try_emplace({counted.rows[i], places[i]});
      highest = std::max(highest, places[i]);
    }
    MUSTER_ASSIGN_OR_RETURN(const int64_t reached, AddSizes(highest, 1));
    const Shape shape =
        JoinShapes({counted.batch, {most_bins >= 0 ? most_bins : std::max(reached, least_bins)}});
    std::vector<int64_t> indices;
    int64_t count = 0;
    for (auto& [index, place] : entries) {
      place = count++;
      if (!counted.batch.empty()) indices.push_back(index.first);
      indices.push_back(index.second);
    }
    for (size_t i = 0; i < places.size(); ++i) {
      const auto found = entries.find({counted.rows[i], places[i]});
      places[i] = found != entries.end() ? found->second : -1;
    }
    const DType dtype = context.input(context.num_inputs() - 1).dtype();
    MUSTER_ASSIGN_OR_RETURN(Tensor zeros, Tensor::Zeros(dtype, {count}));
    return SetResults(context, {MakeIntegers(DType::kInt64, {count, shape.rank()}, indices),
                                Tally(context, counted, binary, places, std::move(zeros)),
                                Tensor::Vector<int64_t>(shape)});
  }

  CountedReader read;
  bool binary;
  int64_t least_bins;
  int64_t most_bins;  // Negative if there is no limit.
};

void AddSparseCounter(OpTable& ops, std::string name, std::string_view inputs, CountedReader read) {
  ops.Add(std::move(name),
          Concat(inputs, ", weights -> output_indices, output_values, output_dense_shape"),
          [read](NodeInfo& node) -> Kernel {
            return SparseCounter{read, node.Get<bool>("binary_output"),
                                 node.Get<int64_t>("minlength", -1),
                                 node.Get<int64_t>("maxlength", -1)};
          },
          {.shape_from_data = true});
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
          WithAttr(CountDensely<ReadRagged>, "binary_output", false),
          {.shape_from_data = true, .expands = true});
  ops.Add("SparseBincount", "indices, values, dense_shape, size, weights -> output",
          WithAttr(CountDensely<ReadSparse>, "binary_output", false),
          {.shape_inputs = {3}, .expands = true});
  AddSparseCounter(ops, "DenseCountSparseOutput", "values", ReadDense);
  AddSparseCounter(ops, "RaggedCountSparseOutput", "splits, values", ReadRagged);
  AddSparseCounter(ops, "SparseCountSparseOutput", "indices, values, dense_shape",
                   ReadCheckedSparse);
  ops.Add("EditDistance",
          "hypothesis_indices, hypothesis_values, hypothesis_shape, truth_indices, truth_values, "
          "truth_shape -> output",
          WithAttr(EditDistance, "normalize", true), {.shape_from_data = true});
}

}  // namespace muster::internal
