#include "muster/kernels/reductions/segments.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>

#include "muster/kernels/reductions/positions.h"
#include "muster/kernels/reductions/reduction_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

// What a segment's sum is divided by: nothing, its number of rows, or the square root of that.
enum class Scaling : uint8_t { kNone, kMean, kSqrtN };

using Ids = std::span<const int64_t>;

int64_t RowWidth(const Tensor& x) { return x.size() == 0 ? 0 : x.size() / x.dim(0); }

absl::Status ExpectWithin(Ids values, int64_t lowest, int64_t count, std::string_view what) {
  for (const int64_t value : values) {
    if (value < lowest || value >= count) {
      return InvalidArgument(what, " ", value, " is not in the range [0, ", count, ")");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> ReadVector(const Tensor& x, std::string_view what) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(x, 1, what));
  return ReadPositions(x, what);
}

// The number of segments that sorted ids reach, or `given`, which they must then be below.
absl::StatusOr<int64_t> CountSortedSegments(Ids ids, std::optional<int64_t> given) {
  if (const auto drop = std::ranges::is_sorted_until(ids); drop != ids.end()) {
    return InvalidArgument("the segment ids must be sorted, but ", *drop, " follows ", drop[-1]);
  }
  MUSTER_RETURN_IF_ERROR(
      ExpectWithin(ids, 0, given.value_or(std::numeric_limits<int64_t>::max()), "segment id"));
  return given.value_or(ids.empty() ? 0 : ids.back() + 1);
}

// Divides each row of `x` as `scaling` says, by the number of times that `ids` names it.
absl::StatusOr<Tensor> ScaleRows(Tensor x, Ids ids, Scaling scaling) {
  static const BinaryOp& divide = *FindBinaryOp("Div");
  static const UnaryOp& root = *FindUnaryOp("Sqrt");
  if (scaling == Scaling::kNone || x.size() == 0) return x;
  const DType dtype = x.dtype();
  const DType wide = ElementSize(dtype) < 4 && IsNumeric(dtype) ? Wider(dtype) : dtype;
  Shape column;
  column.resize(x.rank(), 1);
  column[0] = x.dim(0);
  MUSTER_ASSIGN_OR_RETURN(Tensor divisors, Tensor::Zeros(DType::kInt64, std::move(column)));
  const std::span<int64_t> counts = divisors.mutable_values<int64_t>();
  for (const int64_t id : ids) ++counts[id];
  std::ranges::replace(counts, 0, 1);
  MUSTER_ASSIGN_OR_RETURN(divisors, Cast(std::move(divisors), wide));
  if (scaling == Scaling::kSqrtN) {
    MUSTER_ASSIGN_OR_RETURN(divisors, Apply(root, std::move(divisors)));
  }
  MUSTER_ASSIGN_OR_RETURN(x, Cast(std::move(x), wide));
  MUSTER_ASSIGN_OR_RETURN(x, Apply(divide, std::move(x), std::move(divisors)));
  return Cast(std::move(x), dtype);
}

// As in TensorFlow, a row takes the place of a total that does not beat it. So a NaN replaces the
// total, and is replaced by the next row.
template <typename T, typename Beats>
void KeepUnlessBeaten(const void* total, int64_t /*total_step*/, const void* row,
                      int64_t /*row_step*/, void* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const T kept = static_cast<const T*>(total)[i];
    const T next = static_cast<const T*>(row)[i];
    static_cast<T*>(out)[i] = Beats()(kept, next) ? kept : next;
  }
}

absl::StatusOr<Reducer> SegmentReducer(Reduction reduction, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(const Reducer* const found, Reducer::FindRunning(reduction, dtype));
  Reducer reducer = *found;
  if (!IsFloating(dtype) || reduction == Reduction::kSum || reduction == Reduction::kProd)
    return reducer;
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, reducer.dtype, [&]<typename T>() {
    reducer.combine = reduction == Reduction::kMin ? KeepUnlessBeaten<T, std::less<>>
                                                   : KeepUnlessBeaten<T, std::greater<>>;
  }));
  return reducer;
}

// Zeroes the rows that sorted `ids` skip.
void ZeroEmptySegments(Tensor& x, Ids ids) {
  const size_t row_bytes = RowWidth(x) * ElementSize(x.dtype());
  int64_t next = 0;
  for (const int64_t id : ids) {
    if (id > next) std::memset(x.mutable_bytes() + next * row_bytes, 0, (id - next) * row_bytes);
    next = id + 1;
  }
}

absl::Status SortedSegments(KernelContext& context, Reduction reduction, Scaling scaling) {
  const Tensor& data = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(data, 1, "the data"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor id_tensor, ReadVector(context.input(1), "the segment ids"));
  const Ids ids = id_tensor.values<int64_t>();
  if (id_tensor.size() != data.dim(0)) {
    return InvalidArgument(ids.size(), " segment ids do not fit data of shape ", data.shape());
  }
  Shape shape = data.shape();
  MUSTER_ASSIGN_OR_RETURN(shape[0], CountSortedSegments(ids, std::nullopt));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Identities(reduction, data.dtype(), std::move(shape)));
  if (reduction == Reduction::kMin || reduction == Reduction::kMax) ZeroEmptySegments(out, ids);
  MUSTER_ASSIGN_OR_RETURN(out, ReduceInto(std::move(out), reduction, data, RowWidth(data), ids));
  return SetResult(context, ScaleRows(std::move(out), ids, scaling));
}

absl::Status UnsortedSegments(KernelContext& context, Reduction reduction) {
  const Tensor& data = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const Tensor ids, ReadPositions(context.input(1), "the segment ids"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t count, ReadCount(context.input(2), "num_segments"));
  if (ids.rank() > data.rank() || data.shape().Axes(0, ids.rank()) != ids.shape()) {
    return InvalidArgument("the data's shape ", data.shape(),
                           " does not start with that of the segment ids, ", ids.shape());
  }
  MUSTER_RETURN_IF_ERROR(ExpectWithin(ids.values<int64_t>(), std::numeric_limits<int64_t>::min(),
                                      count, "segment id"));
  MUSTER_ASSIGN_OR_RETURN(
      Tensor out,
      Identities(reduction, data.dtype(), data.shape().AxesFrom(ids.rank()).WithLeading(count),
                 /*finite=*/true));
  const int64_t width = RowWidth(out);
  return SetResult(context,
                   ReduceInto(std::move(out), reduction, data, width, ids.values<int64_t>()));
}

// The first three inputs of a sparse segment op or of its gradient.
struct SparseInputs {
  static absl::StatusOr<SparseInputs> Read(const KernelContext& context) {
    MUSTER_RETURN_IF_ERROR(ExpectMinRank(context.input(0), 1, "the data"));
    SparseInputs out{context.input(0)};
    MUSTER_ASSIGN_OR_RETURN(out.indices, ReadVector(context.input(1), "the indices"));
    MUSTER_ASSIGN_OR_RETURN(out.ids, ReadVector(context.input(2), "the segment ids"));
    if (out.indices.size() != out.ids.size()) {
      return InvalidArgument("there are ", out.indices.size(), " indices but ", out.ids.size(),
                             " segment ids");
    }
    return out;
  }

  Tensor data;
  Tensor indices;
  Tensor ids;
};

// Adds row `sources[i]` of `data` to row `targets[i]` of `count` rows of zeros.
absl::StatusOr<Tensor> SumRows(const Tensor& data, Ids sources, Ids targets, int64_t count) {
  MUSTER_ASSIGN_OR_RETURN(Tensor zeros, Identities(Reduction::kSum, data.dtype(),
                                                   data.shape().AxesFrom(1).WithLeading(count)));
  return ReduceInto(std::move(zeros), Reduction::kSum, data, RowWidth(data), targets, sources);
}

absl::Status SparseSegments(KernelContext& context, Scaling scaling) {
  MUSTER_ASSIGN_OR_RETURN(const SparseInputs in, SparseInputs::Read(context));
  const Ids indices = in.indices.values<int64_t>();
  const Ids ids = in.ids.values<int64_t>();
  std::optional<int64_t> given;
  if (context.num_inputs() > 3) {
    MUSTER_ASSIGN_OR_RETURN(given, ReadCount(context.input(3), "num_segments"));
  }
  MUSTER_ASSIGN_OR_RETURN(const int64_t count, CountSortedSegments(ids, given));
  MUSTER_RETURN_IF_ERROR(ExpectWithin(indices, 0, in.data.dim(0), "index"));
  // Unlike the other segment ops, TensorFlow adds these in float32.
  const DType dtype = in.data.dtype();
  const bool narrow = dtype == DType::kFloat16 || dtype == DType::kBFloat16;
  MUSTER_ASSIGN_OR_RETURN(const Tensor data, Cast(in.data, narrow ? DType::kFloat32 : dtype));
  MUSTER_ASSIGN_OR_RETURN(Tensor sums, SumRows(data, indices, ids, count));
  MUSTER_ASSIGN_OR_RETURN(sums, ScaleRows(std::move(sums), ids, scaling));
  return SetResult(context, Cast(std::move(sums), dtype));
}

absl::Status SparseSegmentsGradient(KernelContext& context, Scaling scaling) {
  MUSTER_ASSIGN_OR_RETURN(const SparseInputs in, SparseInputs::Read(context));
  MUSTER_ASSIGN_OR_RETURN(const int64_t count, ReadCount(context.input(3), "output_dim0"));
  const Ids indices = in.indices.values<int64_t>();
  const Ids ids = in.ids.values<int64_t>();
  MUSTER_RETURN_IF_ERROR(ExpectWithin(indices, 0, count, "index"));
  MUSTER_RETURN_IF_ERROR(ExpectWithin(ids, 0, in.data.dim(0), "segment id"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor scaled, ScaleRows(in.data, ids, scaling));
  return SetResult(context, SumRows(scaled, ids, indices, count));
}

void AddDense(OpTable& ops, std::string_view name, Reduction reduction) {
  ops.Add(
      Concat("Segment", name), "data, segment_ids -> output",
      [=](KernelContext& context) { return SortedSegments(context, reduction, Scaling::kNone); },
      {.shape_from_data = true, .expands = true});
  ops.Add(Concat("UnsortedSegment", name), "data, segment_ids, num_segments -> output",
          [=](KernelContext& context) { return UnsortedSegments(context, reduction); },
          {.shape_inputs = {2}, .expands = true});
}

void AddSparse(OpTable& ops, const std::string& name, Scaling scaling) {
  const Kernel reduce = [=](KernelContext& context) { return SparseSegments(context, scaling); };
  ops.Add(name, "data, indices, segment_ids -> output", reduce,
          {.shape_from_data = true, .expands = true});
  ops.Add(name + "WithNumSegments", "data, indices, segment_ids, num_segments -> output", reduce,
          {.shape_inputs = {3}, .expands = true});
  ops.Add(name + "Grad", "grad, indices, segment_ids, output_dim0 -> output",
          [=](KernelContext& context) { return SparseSegmentsGradient(context, scaling); },
          {.shape_inputs = {3}, .expands = true});
}

}  // namespace

absl::StatusOr<Tensor> ReduceInto(Tensor totals, Reduction reduction, const Tensor& data,
                                  int64_t width, Ids ids, Ids sources) {
  MUSTER_ASSIGN_OR_RETURN(const Reducer reducer, SegmentReducer(reduction, data.dtype()));
  MUSTER_ASSIGN_OR_RETURN(const Tensor rows, Cast(data, reducer.dtype));
  MUSTER_ASSIGN_OR_RETURN(totals, Cast(std::move(totals), reducer.dtype));
  const size_t row_bytes = width * ElementSize(reducer.dtype);
  for (size_t i = 0; i < ids.size() && width > 0; ++i) {
    if (ids[i] < 0) continue;
    reducer.Accumulate(rows.bytes() + (sources.empty() ? i : sources[i]) * row_bytes,
                       totals.mutable_bytes() + ids[i] * row_bytes, width);
  }
  return Cast(std::move(totals), data.dtype());
}

absl::StatusOr<int64_t> ReadCount(const Tensor& x, std::string_view what) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(x, 0, what));
  MUSTER_ASSIGN_OR_RETURN(const int64_t count, ReadInteger(x, what));
  if (count < 0) return InvalidArgument(what, " must not be negative, but is ", count);
  return count;
}

void AddSegmentOps(OpTable& ops) {
  AddDense(ops, "Sum", Reduction::kSum);
  AddDense(ops, "Prod", Reduction::kProd);
  AddDense(ops, "Min", Reduction::kMin);
  AddDense(ops, "Max", Reduction::kMax);
  ops.Add("SegmentMean", "data, segment_ids -> output",
          [](KernelContext& context) {
            return SortedSegments(context, Reduction::kSum, Scaling::kMean);
          },
          {.shape_from_data = true, .expands = true});
  AddSparse(ops, "SparseSegmentSum", Scaling::kNone);
  AddSparse(ops, "SparseSegmentMean", Scaling::kMean);
  AddSparse(ops, "SparseSegmentSqrtN", Scaling::kSqrtN);
}

}  // namespace muster::internal
