#include "muster/sites/data/summaries.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "muster/base/status.h"
#include "muster/data/support/numbers.h"

namespace muster::internal {
namespace {

using Kind = DataRequest::Kind;
using Counts = std::vector<int64_t>;

bool IsFew(int64_t rows, int64_t least) { return rows > 0 && rows < least; }

Shape RowShape(const DataColumn& column) { return column.values.shape().AxesFrom(1); }

// Those that are not missing, in rising order.
std::vector<double> SortedValuesAt(const DataColumn& column, int64_t position) {
  const Numbers values(column.values);
  const int64_t width = column.width();
  std::vector<double> present;
  for (int64_t at = position; at < column.values.size(); at += width) {
    if (!std::isnan(values[at])) present.push_back(values[at]);
  }
  std::ranges::sort(present);
  return present;
}

// A count, a sum and a sum of squares are three equations. They give away how many rows have each
// of up to three values, and they describe the few rows that differ from an otherwise constant
// column.
bool WouldShowFewRows(std::span<const double> sorted, int64_t least) {
  Counts runs;
  for (size_t i = 0; i < sorted.size(); ++i) {
    if (i == 0 || sorted[i] != sorted[i - 1]) runs.push_back(0);
    ++runs.back();
  }
  const auto [fewest, most] = std::ranges::minmax(runs);
  return IsFew(std::ssize(sorted) - most, least) || (runs.size() <= 3 && fewest < least);
}

template <typename Values>
void AddUp(const Values& values, int64_t size, Moments& moments) {
  long double sum = 0;
  for (int64_t i = 0; i < size; ++i) {
    if (std::isnan(values[i])) continue;
    sum += values[i];
    ++moments.count;
  }
  const long double mean = sum / static_cast<long double>(moments.count);
  long double deviations = 0;
  for (int64_t i = 0; i < size; ++i) {
    if (!std::isnan(values[i])) deviations += (values[i] - mean) * (values[i] - mean);
  }
  moments.SetSums(sum, deviations);
}

Moments MomentsAt(const DataColumn& column, int64_t position, int64_t least) {
  const std::vector<double> values = SortedValuesAt(column, position);
  if (values.empty() || std::ssize(values) < least) return {};
  Moments moments{.filled = std::ssize(values)};
  if (!WouldShowFewRows(values, least)) AddUp(values, std::ssize(values), moments);
  return moments;
}

Moments MomentsOfImages(const DataColumn& column, int64_t least) {
  const Numbers values(column.values);
  const int64_t width = column.width();
  Moments moments;
  for (int64_t first = 0; first < column.values.size(); first += width) {
    int64_t at = first;
    while (at < first + width && std::isnan(values[at])) ++at;
    if (at < first + width) ++moments.filled;
  }
  if (moments.filled < std::max<int64_t>(least, 1)) return {};
  AddUp(values, column.values.size(), moments);
  return moments;
}

void AppendMoments(const DataColumn& column, int64_t least, Counts& totals) {
  const Shape row = RowShape(column);
  for (int64_t position = 0; position < CountMoments(row); ++position) {
    const Moments moments =
        row.rank() > 1 ? MomentsOfImages(column, least) : MomentsAt(column, position, least);
    moments.AppendTo(totals);
  }
}

Counts RowsOfEachCategory(const DataColumn& column) {
  Counts counts(column.categories->size());
  for (const int32_t code : column.values.values<int32_t>()) {
    if (code != DataColumn::kNoCategory) ++counts[code];
  }
  return counts;
}

Tensor CommonNames(const DataColumn& column, int64_t least) {
  const Counts counts = RowsOfEachCategory(column);
  std::vector<std::string> names;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] >= std::max<int64_t>(least, 1)) names.push_back((*column.categories)[i]);
  }
  if (std::ranges::any_of(counts, [&](int64_t rows) { return IsFew(rows, least); })) {
    names.emplace_back();
  }
  return Tensor::Vector<std::string>(names);
}

// Sets the small counts to 0. The driver knows the total, and so how many rows were withheld in
// all. If those would be few, the smallest other count is withheld too. `uncounted` rows are in the
// total and in no count.
void WithholdSmallCounts(Counts& counts, int64_t uncounted, int64_t least) {
  int64_t withheld = 0;
  for (int64_t& count : counts) {
    if (count < least) withheld += std::exchange(count, 0);
  }
  if (!IsFew(withheld, least) && !IsFew(withheld + uncounted, least)) return;
  const auto smallest = std::ranges::min_element(
      counts, {}, [](int64_t count) { return std::pair(count == 0, count); });
  if (smallest != counts.end()) *smallest = 0;
}

void AppendCategoryCounts(const DataColumn& given, const ColumnRequest& request, int64_t least,
                          Counts& totals) {
  const DataColumn column = AsCategories(given);
  // What is withheld must not depend on the request, or two requests would give each other away.
  Counts own = RowsOfEachCategory(column);
  const int64_t missing =
      std::ranges::count(column.values.values<int32_t>(), DataColumn::kNoCategory);
  WithholdSmallCounts(own, missing, least);
  const std::vector<int32_t> positions = MatchCategories(*column.categories, request.categories);
  Counts agreed(request.categories.size());
  for (size_t i = 0; i < own.size(); ++i) {
    if (positions[i] != DataColumn::kNoCategory) agreed[positions[i]] += own[i];
  }
  totals.insert(totals.end(), agreed.begin(), agreed.end());
}

void AppendHistograms(const DataColumn& column, const ColumnRequest& request, int64_t least,
                      Counts& totals) {
  for (int64_t position = 0; position < column.width(); ++position) {
    const std::vector<double>& edges = request.edges[position];
    Counts bins(edges.size() + 1);
    for (const double value : SortedValuesAt(column, position)) {
      ++bins[std::ranges::upper_bound(edges, value) - edges.begin()];
    }
    WithholdSmallCounts(bins, 0, least);
    totals.insert(totals.end(), bins.begin(), bins.end());
  }
}

// How many int64 numbers a column adds to the answer.
absl::StatusOr<int64_t> SizeOfSummary(Kind kind, const ColumnRequest& request,
                                      const DataColumn& column) {
  if (kind == Kind::kNames || (kind == Kind::kCounts && request.edges.empty())) {
    if (column.width() == 1) return std::ssize(request.categories);
    return InvalidArgument("the column ", Quote(column.name),
                           " has several numbers a row, and so no categories");
  }
  if (column.categories) {
    return InvalidArgument("the column ", Quote(column.name), " holds texts, and not numbers");
  }
  if (kind == Kind::kMoments) return Moments::kSize * CountMoments(RowShape(column));
  if (std::ssize(request.edges) != column.width()) {
    return InvalidArgument("the bins do not fit the column ", Quote(column.name));
  }
  int64_t size = 0;
  for (const std::vector<double>& edges : request.edges) size += std::ssize(edges) + 1;
  return size;
}

}  // namespace

absl::StatusOr<Type> TypeOfSummary(const SiteTable& table, const DataRequest& request) {
  std::set<const DataColumn*> seen;
  int64_t size = 0;
  for (const ColumnRequest& wanted : request.columns) {
    MUSTER_ASSIGN_OR_RETURN(const DataColumn* const column, table.Find(wanted.name));
    // Two histograms with nearly the same edges would show the rows between those.
    if (!seen.insert(column).second) {
      return InvalidArgument("the column ", Quote(column->name), " is asked for twice");
    }
    MUSTER_ASSIGN_OR_RETURN(const int64_t more, SizeOfSummary(request.kind, wanted, *column));
    size += more;
  }
  if (size > kMostTotals) {
    return InvalidArgument("a summary may have ", kMostTotals, " numbers, and not ", size);
  }
  if (request.kind != Kind::kNames) return Type::Tensor(DType::kInt64, {size});
  return TypeOfNames(request);
}

Value Summarize(const SiteTable& table, const DataRequest& request, int64_t least_rows) {
  std::vector<Value> names;
  Counts totals;
  for (const ColumnRequest& wanted : request.columns) {
    const DataColumn& column = **table.Find(wanted.name);
    if (request.kind == Kind::kNames) {
      names.emplace_back(CommonNames(AsCategories(column), least_rows));
    } else if (request.kind == Kind::kMoments) {
      AppendMoments(column, least_rows, totals);
    } else if (wanted.edges.empty()) {
      AppendCategoryCounts(column, wanted, least_rows, totals);
    } else {
      AppendHistograms(column, wanted, least_rows, totals);
    }
  }
  if (request.kind == Kind::kNames) return Value::Tuple(std::move(names));
  return Tensor::Vector<int64_t>(totals);
}

}  // namespace muster::internal
