// What a site tells of its columns. Each figure covers at least the policy's least number of rows,
// or is withheld. All are of the training file's rows, whichever of them are held out for tests.
#pragma once

#include <cstdint>

#include "muster/sites/data/moments.h"
#include "muster/sites/data/request.h"
#include "muster/sites/data/site_table.h"

namespace muster::internal {

inline constexpr int64_t kMostTotals = int64_t{1} << 24;  // In one answer.

// How many Moments a column has whose rows have this shape. Images have one for all their
// positions.
inline int64_t CountMoments(const Shape& row) {
  return row.rank() > 1 ? 1 : row.ElementCount().value_or(0);
}

inline Type TypeOfNames(const DataRequest& request) {
  return Type::Tuple(std::vector(request.columns.size(), Type::Tensor(DType::kString, {-1})));
}

// The type of the answer, or an error if the request does not fit the table. It looks at no row.
//
//   kMoments  int64[n]: the Moments of each column in turn.
//   kNames    A tuple with a string[?] for each column: the values that enough rows share, and
//             then an empty text if there are others.
//   kCounts   int64[n]: for each column in turn, the rows in each of its categories; or for each
//             position, the rows below the first edge, in each bin, and from the last edge on. A
//             count that is withheld is 0.
absl::StatusOr<Type> TypeOfSummary(const SiteTable& table, const DataRequest& request);

// The request must have passed TypeOfSummary.
Value Summarize(const SiteTable& table, const DataRequest& request, int64_t least_rows);

}  // namespace muster::internal
