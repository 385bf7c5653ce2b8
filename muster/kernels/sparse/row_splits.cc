#include "muster/kernels/sparse/row_splits.h"

#include <algorithm>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {

absl::StatusOr<Tensor> ReadSplits(const Tensor& input, int64_t num_items) {
  MUSTER_ASSIGN_OR_RETURN(Tensor splits, ToInt64(input, "row splits"));
  const std::span<const int64_t> all = splits.values<int64_t>();
  if (splits.rank() != 1 || all.empty() || all.front() != 0 || all.back() != num_items ||
      !std::ranges::is_sorted(all)) {
    return InvalidArgument("row splits must be a vector that rises from 0 to ", num_items,
                           ", but are ", splits.ToString(/*limit=*/20));
  }
  return splits;
}

absl::StatusOr<std::vector<Tensor>> ReadNestedSplits(const KernelContext& context, int count) {
  if (count == 0) return InvalidArgument("there are no row splits");
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(context.input(count), 1, "values"));
  std::vector<Tensor> nested(count);
  int64_t num_items = context.input(count).dim(0);
  for (int level = count - 1; level >= 0; --level) {
    MUSTER_ASSIGN_OR_RETURN(nested[level], ReadSplits(context.input(level), num_items));
    num_items = nested[level].size() - 1;
  }
  return nested;
}

absl::StatusOr<Tensor> RowSplits(std::span<const int64_t> counts, DType dtype) {
  std::vector<int64_t> splits = {0};
  for (const int64_t count : counts) splits.push_back(splits.back() + std::max<int64_t>(count, 0));
  return MakeIntegers(dtype, {std::ssize(splits)}, splits);
}

}  // namespace muster::internal
