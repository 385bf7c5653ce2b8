// Counting how many values fall into each bin.
#include <algorithm>
#include <cmath>
#include <utility>

#include "muster/kernels/reductions/positions.h"
#include "muster/kernels/reductions/reduction_ops.h"
#include "muster/kernels/reductions/segments.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

// Turns each value into the position of its bin in the result, where each `row_length` values have
// `bins` bins of their own. A value beyond the last bin becomes -1.
absl::Status LocateBins(Tensor& values, int64_t row_length, int64_t bins) {
  values.MakeUnique();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t& value = values.mutable_data<int64_t>()[i];
    if (value < 0) return InvalidArgument("cannot count the negative value ", value);
    value = value < bins ? i / row_length * bins + value : -1;
  }
  return absl::OkStatus();
}

// Empty weights count each value once. With `by_row`, each row of a matrix is counted by itself.
absl::Status Bincount(KernelContext& context, bool by_row, bool binary) {
  MUSTER_ASSIGN_OR_RETURN(Tensor values, ReadPositions(context.input(0), "the values"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t bins, ReadCount(context.input(1), "the size"));
  const Tensor& weights = context.input(2);
  if (!IsNumeric(weights.dtype())) return UnsupportedDType(weights.dtype());
  if (weights.size() > 0) MUSTER_RETURN_IF_ERROR(ExpectSameShape(values, weights));
  const bool weighted = weights.size() > 0 && !binary;
  MUSTER_ASSIGN_OR_RETURN(Tensor out,
                          Tensor::Zeros(weighted ? weights.dtype() : DType::kInt64,
                                        by_row ? Shape{values.dim(0), bins} : Shape{bins}));
  MUSTER_RETURN_IF_ERROR(LocateBins(values, by_row ? values.dim(1) : values.size(), bins));
  const std::span<const int64_t> positions = values.values<int64_t>();
  if (weighted) {
    return SetResult(context, ReduceInto(std::move(out), Reduction::kSum, weights, 1, positions));
  }
  int64_t* const counts = out.mutable_data<int64_t>();
  for (const int64_t position : positions) {
    if (position >= 0) counts[position] = binary ? 1 : counts[position] + 1;
  }
  return SetResult(context, Cast(std::move(out), weights.dtype()));
}

Kernel MakeDenseBincount(NodeInfo& node) {
  return [binary = node.Get("binary_output", false)](KernelContext& context) {
    const Tensor& values = context.input(0);
    if (values.rank() > 2) {
      return InvalidArgument("the values must have rank 2 or less, but have shape ",
                             values.shape());
    }
    return Bincount(context, values.rank() == 2, binary);
  };
}

absl::Status HistogramFixedWidth(KernelContext& context, DType count_type) {
  const Tensor& values = context.input(0);
  const Tensor& range = context.input(1);
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(values, range));
  if (!IsInteger(range.dtype()) && !IsFloating(range.dtype())) {
    return UnsupportedDType(range.dtype());
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor ends, Cast(range, DType::kFloat64));
  if (ends.shape() != Shape{2} || !(ends.data<double>()[0] < ends.data<double>()[1])) {
    return InvalidArgument("the range must be two rising values, but is ", range.ToString());
  }
  MUSTER_ASSIGN_OR_RETURN(const int64_t bins, ReadCount(context.input(2), "nbins"));
  if (bins == 0) return InvalidArgument("nbins must be positive");
  MUSTER_ASSIGN_OR_RETURN(Tensor counts, Tensor::Zeros(DType::kInt64, {bins}));
  MUSTER_ASSIGN_OR_RETURN(const Tensor wide_values, Cast(values, DType::kFloat64));
  const auto bin_count = static_cast<double>(bins);
  const double low = ends.data<double>()[0];
  const double width = ends.data<double>()[1] / bin_count - low / bin_count;
  for (const double value : wide_values.values<double>()) {
    const double bin = value <= low ? 0 : std::min((value - low) / width, bin_count - 1);
    if (std::isnan(bin)) return InvalidArgument("NaN belongs in no bin");
    ++counts.mutable_data<int64_t>()[static_cast<int64_t>(bin)];
  }
  return SetResult(context, NarrowPositions(std::move(counts), count_type));
}

}  // namespace

void AddHistogramOps(OpTable& ops) {
  ops.Add(
      "Bincount", "arr, size, weights -> bins",
      [](KernelContext& context) { return Bincount(context, /*by_row=*/false, /*binary=*/false); },
      {.shape_inputs = {1}, .expands = true});
  ops.Add("DenseBincount", "input, size, weights -> output", MakeDenseBincount,
          {.shape_inputs = {1}, .expands = true});
  ops.Add("HistogramFixedWidth", "values, value_range, nbins -> out",
          [](NodeInfo& node) -> Kernel {
            return [dtype = node.Get("dtype", DType::kInt32)](KernelContext& context) {
              return HistogramFixedWidth(context, dtype);
            };
          },
          {.shape_inputs = {2}, .expands = true});
}

}  // namespace muster::internal
