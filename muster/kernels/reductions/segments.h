// Reducing the rows of a tensor that share an id.
#pragma once

#include <cstdint>
#include <span>

#include "muster/kernels/reductions/reducer.h"

namespace muster::internal {

// Combines rows of `data` into rows of `totals`, in order: row `sources[i]`, or row i if `sources`
// is empty, goes into row `ids[i]`. A row has `width` elements. Rows with a negative id are left
// out; all else must be in range.
absl::StatusOr<Tensor> ReduceInto(Tensor totals, Reduction reduction, const Tensor& data,
                                  int64_t width, std::span<const int64_t> ids,
                                  std::span<const int64_t> sources = {});

// A scalar integer that is not negative.
absl::StatusOr<int64_t> ReadCount(const Tensor& x, std::string_view what);

}  // namespace muster::internal
