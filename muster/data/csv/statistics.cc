#include "muster/data/csv/statistics.h"

#include <algorithm>
#include <cmath>

#include "muster/data/tables/cells.h"

namespace muster::internal {
namespace {

constexpr std::array kDecimalMarks = {'.', ','};

// A spreadsheet adds up exact values and exports rounded ones, so its totals are off by a little.
constexpr double kTotalsTolerance = 1e-3;
// Among fewer rows, one could be the sum of the others by chance.
constexpr int64_t kRowsForUntitledTotals = 10;

bool IsTitleOfTotals(std::string_view cell) {
  std::string word = Fold(cell);
  if (word.ends_with(':')) word.pop_back();
  return word == "total" || word == "totals" || word == "grand total" || word == "sum";
}

// Half a unit of the last decimal that is written.
double RoundingOf(std::string_view cell, char decimal_mark) {
  double rounding = SymbolOf(cell) == "%" ? 0.005 : 0.5;
  for (const char c : cell.substr(std::min(cell.find(decimal_mark), cell.size()))) {
    if (c >= '0' && c <= '9') rounding /= 10;
  }
  return rounding;
}

// How a number in the last row relates to those above it, under either decimal mark.
struct Comparison {
  Comparison(std::string_view cell, const NumberStatistics& above, int64_t rows) {
    for (size_t i = 0; i < kDecimalMarks.size(); ++i) {
      const std::optional<double> number = ParseNumber(cell, kDecimalMarks[i]);
      if (!number) continue;
      const auto is_near = [&](double exact) {
        return std::abs(*number - exact) <=
               std::max(RoundingOf(cell, kDecimalMarks[i]), kTotalsTolerance * std::abs(exact));
      };
      is_mean_or_count = is_mean_or_count || *number == static_cast<double>(rows);
      if (above.count == 0) continue;
      const NumberStatistics::Sum& sum = above.sums[i];
      is_mean_or_count = is_mean_or_count || is_near(sum.total / static_cast<double>(above.count));
      is_sum = is_sum || is_near(sum.total);
      const bool fits_mark = (i == 0 ? above.commas : above.points).count == 0;
      is_outsize = is_outsize || (fits_mark && std::abs(*number) > 2 * sum.largest);
    }
  }

  bool is_sum = false;
  bool is_mean_or_count = false;  // A row of totals has these where a sum makes no sense.
  bool is_outsize = false;        // Over twice the largest above.
};

}  // namespace

void Occurrences::Add(int64_t at, std::string_view cell) {
  if (count++ > 0) return;
  line = at;
  first = cell;
}

bool NumberStatistics::Add(int64_t line, std::string_view cell) {
  const bool marked = std::ranges::any_of(cell, [](char c) { return c == '.' || c == ','; });
  const std::optional<double> with_point = ParseNumber(cell, '.');
  const std::optional<double> with_comma = marked ? ParseNumber(cell, ',') : with_point;
  if (!with_point && !with_comma) return false;
  ++count;

  if (!with_comma) {
    points.Add(line, cell);
  } else if (!with_point) {
    commas.Add(line, cell);
  } else if (marked) {
    either.Add(line, cell);
  } else if (std::abs(*with_point) >= 100) {
    has_plain_hundreds = true;
  }

  const std::array values = {with_point.value_or(0), with_comma.value_or(0)};
  for (size_t i = 0; i < values.size(); ++i) {
    sums[i].total += values[i];
    sums[i].largest = std::max(sums[i].largest, std::abs(values[i]));
  }

  if (values[0] == 0 && values[1] == 0) return true;  // Zero is the same in every unit.
  const std::string_view symbol = SymbolOf(cell);
  if (symbol.empty()) {
    without_symbol.Add(line, cell);
  } else if (with_symbol.count == 0 || symbol == SymbolOf(with_symbol.first)) {
    with_symbol.Add(line, cell);
  } else {
    with_other_symbol.Add(line, cell);
  }
  return true;
}

void ColumnStatistics::Add(int64_t line, std::string_view cell) {
  if (cell.empty()) return;
  ++filled_;
  if (numbers_.Add(line, cell) || MeansMissing(cell)) return;
  const bool one_unit_so_far = quantities_.count == words_;
  ++words_;
  if (!one_unit_so_far) return;
  const std::optional<Quantity> quantity = Quantity::Parse(cell);
  if (!quantity) return;
  if (unit_.empty()) unit_ = quantity->unit;
  if (quantity->unit == unit_) quantities_.Add(line, quantity->number);
}

// Names such as "2" and "5more" may mix, but a few words among numbers are a fault, and so are
// words among many fractions.
bool ColumnStatistics::HoldsNumbers() const {
  if (!unit().empty()) return true;
  const int64_t fractions = numbers_.points.count + numbers_.commas.count;
  return numbers_.count > 0 && (numbers_.count >= words_ || fractions > words_ / 10);
}

std::string_view ColumnStatistics::unit() const {
  if (numbers_.count > 0 || quantities_.count < words_) return {};
  return unit_;
}

std::string_view ColumnStatistics::WithoutUnit(std::string_view cell) const {
  if (unit().empty()) return cell;
  const std::optional<Quantity> quantity = Quantity::Parse(cell);
  return quantity && quantity->unit == unit_ ? quantity->number : cell;
}

LastRowKind ClassifyLastRow(std::span<const std::string_view> cells,
                            std::span<const ColumnStatistics> columns, int64_t rows_above,
                            size_t label_column) {
  const size_t first = std::ranges::find_if_not(cells, std::ranges::empty) - cells.begin();
  int numbers = 0;
  int sums = 0;
  int outsize_sums = 0;  // These cannot be ordinary values that equal a sum by chance.
  int unexplained = 0;
  bool has_outsize = false;
  bool has_label = false;
  for (size_t i = first; i < std::min(cells.size(), columns.size()); ++i) {
    const std::string_view cell = columns[i].WithoutUnit(cells[i]);
    const bool is_number = ParseNumber(cell).has_value();
    const bool is_title = i == first && !is_number;
    if (i == label_column) has_label = !MeansMissingText(cell);
    if (is_title || MeansMissing(cell)) continue;
    const Comparison comparison(cell, columns[i].numbers(), rows_above);
    if (is_number) ++numbers;
    if (comparison.is_sum) ++sums;
    if (comparison.is_sum && comparison.is_outsize) ++outsize_sums;
    if (!comparison.is_sum && !comparison.is_mean_or_count) ++unexplained;
    has_outsize = has_outsize || comparison.is_outsize;
  }

  if (!IsTitleOfTotals(cells[first])) {
    // The title may be absent, or in another language.
    if (rows_above < kRowsForUntitledTotals || outsize_sums < 2) return LastRowKind::kData;
    return unexplained == 0 ? LastRowKind::kTotals : LastRowKind::kDoubtful;
  }
  const bool adds_up = unexplained == 0 && (outsize_sums > 0 || (sums > 0 && sums == numbers));
  if (adds_up) return LastRowKind::kTotals;
  if (!has_outsize) return LastRowKind::kData;
  // These are totals of rows that have changed since, or an unusual example. Without a label the
  // row cannot be an example.
  return has_label ? LastRowKind::kDoubtful : LastRowKind::kTotals;
}

}  // namespace muster::internal
