#include "muster/data/tables/column_checks.h"

#include <algorithm>
#include <cmath>

#include "muster/base/status.h"
#include "muster/data/support/unlabelled_table.h"
#include "muster/data/tables/cells.h"

namespace muster::internal {
namespace {

// A column of texts becomes a feature for each, so there must not be more than this.
constexpr int64_t kMaxCategories = 1000;
// So many different values can be categories, however few rows each has.
constexpr int64_t kFewCategories = 10;
// More numbered classes than that need so many rows each, on average.
constexpr int64_t kRowsAClass = 5;

bool IsWhole(double number) { return number == std::trunc(number); }

// Of a column of texts.
int64_t CountFilled(const DataColumn& column) {
  return column.values.size() -
         std::ranges::count(column.values.values<int32_t>(), DataColumn::kNoCategory);
}

bool NearlyAllDiffer(const DataColumn& column) {
  const int64_t count = std::ssize(*column.categories);
  return count > kFewCategories && 2 * count > CountFilled(column);
}

using TextTest = absl::FunctionRef<bool(std::string_view)>;

// The first row whose text passes the test.
std::optional<int64_t> FindRow(const DataColumn& column, TextTest test) {
  std::vector<bool> tried(column.categories->size());
  const std::span<const int32_t> codes = column.values.values<int32_t>();
  for (size_t row = 0; row < codes.size(); ++row) {
    if (codes[row] == DataColumn::kNoCategory || tried[codes[row]]) continue;
    if (test((*column.categories)[codes[row]])) return row;
    tried[codes[row]] = true;
  }
  return {};
}

// The same, if over half of the different texts pass.
std::optional<int64_t> FindRowIfMost(const DataColumn& column, TextTest test) {
  const int64_t passing = std::ranges::count_if(*column.categories, test);
  if (2 * passing <= std::ssize(*column.categories)) return {};
  return FindRow(column, test);
}

// As in "row 7, column 'age': '40 years'".
std::string Cite(const DataTable& table, const DataColumn& column, int64_t row) {
  return Concat(table.Where(row, column), ": ",
                Quote((*column.categories)[column.values.data<int32_t>()[row]]));
}

bool HasUnit(std::string_view text) {
  if (ParseNumber(text)) return !SymbolOf(text).empty();
  const std::optional<Quantity> quantity = Quantity::Parse(text);
  return quantity && quantity->is_known_unit;
}

bool IsFraction(std::string_view text) { return !IsWhole(ParseNumber(text).value_or(0)); }

// If the texts are mostly dates or measurements, cites one and says what it is.
std::optional<std::string> FindMeasurement(const DataTable& table, const DataColumn& column) {
  const auto cite = [&](int64_t row, std::string_view kind) {
    return Concat(Cite(table, column, row), " is ", kind);
  };
  if (const auto row = FindRowIfMost(column, IsDateOrTime)) return cite(*row, "a date or a time");
  if (const auto row = FindRowIfMost(column, HasUnit)) return cite(*row, "a number with a unit");
  if (const auto row = FindRowIfMost(column, IsFraction)) return cite(*row, "a measurement");
  if (std::ssize(*column.categories) <= kFewCategories) return {};
  const std::optional<int64_t> row = FindRowIfMost(column, IsMadeOfNumbers);
  if (!row) return {};
  return cite(*row, Concat("one of ", column.categories->size(),
                           " different values that look like measurements"));
}

// What to do with a feature.
struct Verdict {
  enum class Action : uint8_t { kKeep, kLeaveOut, kRefuse };
  static Verdict LeaveOut(std::string reason) { return {Action::kLeaveOut, std::move(reason)}; }
  static Verdict Refuse(std::string cause) { return {Action::kRefuse, std::move(cause)}; }

  Action action = Action::kKeep;
  std::string reason;
};

// The values of a column that has a whole number in each row.
struct WholeNumbers {
  static std::optional<WholeNumbers> Of(const DataColumn& column) {
    if (column.values.rank() != 1) return {};
    const Numbers values(column.values);
    std::vector<double> sorted;
    for (int64_t row = 0; row < column.values.size(); ++row) {
      if (!IsWhole(values[row])) return {};
      sorted.push_back(values[row]);
    }
    const bool in_order =
        std::ranges::is_sorted(sorted) || std::ranges::is_sorted(sorted, std::greater());
    std::ranges::sort(sorted);
    const bool all_differ = std::ranges::adjacent_find(sorted) == sorted.end();
    const auto rows = static_cast<double>(sorted.size());
    const bool are_row_numbers = all_differ && sorted.front() >= 0 && sorted.back() <= 2 * rows;
    const bool by_ones = sorted.front() <= 1 && sorted.back() - sorted.front() == rows - 1;
    return WholeNumbers{all_differ, all_differ && in_order, are_row_numbers,
                        are_row_numbers && in_order && by_ones};
  }

  bool all_differ;
  bool only_rise_or_fall;
  bool are_row_numbers;  // Of a table that may have been shuffled, or have lost some rows.
  bool count_the_rows;   // By ones, from 0 or 1.
};

// An identifier gives the label away if the rows were numbered in the labels' order. But a column
// is only left out if its name and its values both say that it is one.
Verdict JudgeNumbers(const DataColumn& column) {
  const std::string name = Fold(column.name);
  const bool named_id = IsIdentifierName(column.name);
  const bool named_index = name == "index" || name == "row";
  // pandas and R write the row numbers first and without a name, and pandas reads that back as
  // "Unnamed: 0".
  const bool placed_as_index = column.is_unnamed_first || name.starts_with("unnamed: 0");
  const bool unnamed = name.starts_with("column ") || name.starts_with("unnamed");
  if (!named_id && !named_index && !placed_as_index && !unnamed && !name.ends_with("id")) return {};
  const std::optional<WholeNumbers> numbers = WholeNumbers::Of(column);
  if (!numbers) return {};

  const bool many_rows = column.values.size() > kFewCategories;
  if ((named_id && (numbers->only_rise_or_fall || (numbers->all_differ && many_rows))) ||
      ((named_index || placed_as_index) && numbers->are_row_numbers) ||
      (unnamed && many_rows && numbers->count_the_rows)) {
    return Verdict::LeaveOut("it numbers the rows; --number-columns would keep it");
  }
  if (placed_as_index || (named_index && numbers->only_rise_or_fall) ||
      (many_rows && numbers->count_the_rows)) {
    return Verdict::Refuse(Concat("the column ", Quote(column.name),
                                  " could number the rows, or be a feature; name it in "
                                  "--ignore-columns or in --number-columns"));
  }
  return {};
}

bool NamesTheRows(const DataColumn& column) {
  static const RE2 kNameOfNames(R"((.*[^\pL])?((full|first|last|sur|user|file)?name|e-?mail))");
  // As "P0017", "person 17", or a hash or UUID.
  static const RE2 kCode(R"([\pL#][\pL _#-]*\d[\d_-]*|[[:xdigit:]-]{16,})");
  if (!NearlyAllDiffer(column)) return false;
  if (IsIdentifierName(column.name) || Matches(Fold(column.name), kNameOfNames)) return true;
  if (std::ssize(*column.categories) < column.values.size()) return false;
  const auto is_code = [](const std::string& text) {
    return Matches(text, kCode) && !IsDateOrTime(text) && !HasUnit(text);
  };
  return std::ranges::all_of(*column.categories, is_code);
}

Verdict JudgeTexts(const DataTable& table, const DataColumn& column) {
  constexpr std::string_view kChoice = "name the column in --ignore-columns or --category-columns";
  const int64_t count = std::ssize(*column.categories);
  const Verdict identifier = Verdict::LeaveOut(Concat(
      "it names the rows, with ", count, " different texts; --category-columns would keep it"));
  if (NamesTheRows(column)) return identifier;
  if (const std::optional<std::string> found = FindMeasurement(table, column)) {
    return Verdict::Refuse(Concat(*found, ", and no category; store the column as plain numbers ",
                                  "in one unit, or ", kChoice));
  }
  if (column.is_unnamed_first && count == column.values.size()) return identifier;
  if (count <= kMaxCategories && !NearlyAllDiffer(column)) return {};
  return Verdict::Refuse(Concat("the column ", Quote(column.name), " has ", count,
                                " different texts in ", CountFilled(column), " rows, such as ",
                                Quote(column.categories->back()),
                                ", which is too many for categories; ", kChoice));
}

Verdict JudgeFeature(const DataTable& table, const DataColumn& column) {
  if (column.declared) return {};
  if (!column.categories) return JudgeNumbers(column);
  const auto [least, greatest] = std::ranges::minmax(column.values.values<int32_t>());
  if (greatest == DataColumn::kNoCategory) return Verdict::LeaveOut("it has no values");
  if (least == greatest) return Verdict::LeaveOut("all its values are the same");
  return JudgeTexts(table, column);
}

absl::Status NoClasses(std::string_view cause) {
  return InvalidArgument(cause,
                         "; give --regression to predict a number, choose other labels with ",
                         "--label-column, or name these in --category-columns if they are classes");
}

std::vector<int64_t> SizesOfClasses(const DataColumn& label) {
  std::vector<int64_t> sizes(label.categories->size());
  for (const int32_t code : label.values.values<int32_t>()) {
    if (code != DataColumn::kNoCategory) ++sizes[code];
  }
  return sizes;
}

// For a few different whole numbers, which are in rising order.
absl::Status CheckFewNumberedClasses(const DataTable& table) {
  const DataColumn& label = table.label;
  const std::vector<std::string>& names = *label.categories;
  if (names.size() < 3) return absl::OkStatus();
  const std::vector<int64_t> sizes = SizesOfClasses(label);
  const auto number = [&](size_t i) { return ParseNumber(names[i]).value_or(0); };
  const size_t last = names.size() - 1;
  if (std::ranges::max(sizes) == 1 && number(last) > 2 * static_cast<double>(names.size())) {
    return NoClasses(Concat("each row has another number in the column ", Quote(label.name),
                            ", so it looks like a measurement"));
  }
  // Such a label is a column's name, a total, or a code for a missing value.
  const double reach = kFewCategories + 2 * std::abs(number(last - 1));
  if (sizes[last] > 1 || number(last) <= reach) return absl::OkStatus();
  const int64_t row = *FindRow(label, [&](std::string_view name) { return name == names[last]; });
  return InvalidArgument(
      Cite(table, label, row),
      " lies far from the other labels, and no other row has it; remove the row, ",
      row == 0 && !table.lines.empty() ? "give --header-row if it is the header, " : "",
      "or name the column in --category-columns if it is a class");
}

// For more than a few different whole numbers. Classes are numbered from 0 or 1, with few gaps,
// and each has several rows. So may a count or a score be, which is why the name matters too.
absl::Status CheckManyNumberedClasses(DataTable& table) {
  static const RE2 kNameOfClasses(R"((.*[^\pL])?(labels?|class(es)?|category)([^\pL].*)?)");
  static const RE2 kNeutralName(R"((.*[^\pL])?(y|targets?)([^\pL].*)?|column \d+|arr_\d+)");
  const DataColumn& label = table.label;
  const int64_t count = std::ssize(*label.categories);
  const int64_t rows = CountFilled(label);
  const double least = ParseNumber(label.categories->front()).value_or(0);
  const double most = ParseNumber(label.categories->back()).value_or(0);
  const bool could_be = (least == 0 || least == 1) && most <= 1.5 * static_cast<double>(count) &&
                        rows >= kRowsAClass * count;
  const std::string name = Fold(label.name);
  if (could_be && Matches(name, kNameOfClasses)) return absl::OkStatus();

  // The extremes of a measurement are rare, while classes are often of about one size.
  const bool even = 4 * std::ranges::min(SizesOfClasses(label)) * count >= rows;
  const std::string found = Concat("the column ", Quote(label.name), " has ", count,
                                   " different numbers from ", least, " to ", most);
  if (!could_be || !(even || Matches(name, kNeutralName))) {
    return NoClasses(Concat(found, " in ", rows, " rows, so it looks like a measurement"));
  }
  table.notes.push_back(Concat(found, ", which are taken for classes and not for a measurement; ",
                               "--category-columns confirms that"));
  return absl::OkStatus();
}

}  // namespace

bool IsIdentifierName(std::string_view name) {
  static const RE2 kCamelCase(R"(.*\p{Ll}I[dD])");
  static const RE2 kFolded(
      R"((.*[^\pL])?(uu|gu|case|client|customer|employee|item|order|participant|passenger|patient|)"
      R"(person|record|row|sample|student|subject|user)?id)");
  return Matches(name, kCamelCase) || Matches(Fold(name), kFolded);
}

std::optional<std::string> ReasonToLeaveOut(const DataTable& table, const DataColumn& column) {
  if (column.ambiguity) {
    return Concat(table.Where(column.ambiguity->row, column), ": ", column.ambiguity->cause);
  }
  if (column.declared) return std::nullopt;
  Verdict verdict = column.categories ? JudgeTexts(table, column) : JudgeNumbers(column);
  if (verdict.action == Verdict::Action::kKeep) return std::nullopt;
  return std::move(verdict.reason);
}

absl::Status ScreenFeatures(DataTable& table) {
  std::vector<DataColumn> kept;
  std::string first_refusal;
  std::vector<std::string> also_refused;
  for (const DataColumn& column : table.features) {
    Verdict verdict = JudgeFeature(table, column);
    if (verdict.action == Verdict::Action::kKeep) {
      kept.push_back(column);
    } else if (verdict.action == Verdict::Action::kLeaveOut) {
      table.notes.push_back(
          Concat("the column ", Quote(column.name), " is left out: ", verdict.reason));
    } else if (first_refusal.empty()) {
      first_refusal = std::move(verdict.reason);
    } else {
      also_refused.push_back(column.name);
    }
  }
  if (!also_refused.empty())
    first_refusal += "; a choice is also due for " + ListNames(also_refused);
  if (!first_refusal.empty()) return InvalidArgument(first_refusal);
  table.features = std::move(kept);
  if (!table.features.empty()) return absl::OkStatus();
  return InvalidArgument("it has no features, beside the labels in ", Quote(table.label.name),
                         table.notes.empty() ? "" : "; " + table.notes.back());
}

absl::Status CheckLabelsAreClasses(DataTable& table) {
  const DataColumn& label = table.label;
  if (label.declared) return absl::OkStatus();
  const std::vector<std::string>& names = *label.categories;
  std::vector<bool> is_number;
  for (const std::string& name : names) is_number.push_back(ParseNumber(name).has_value());
  const int64_t numbers = std::ranges::count_if(label.values.values<int32_t>(), [&](int32_t code) {
    return code != DataColumn::kNoCategory && is_number[code];
  });

  if (10 * numbers >= 9 * CountFilled(label)) {
    const std::optional<int64_t> row = FindRow(
        label, [](std::string_view name) { return !ParseNumber(name) || IsFraction(name); });
    if (row) {
      return NoClasses(Concat(table.Where(*row, label), ": the label ",
                              Quote(names[label.values.data<int32_t>()[*row]]),
                              " is not a whole number, so it does not look like a class"));
    }
    if (!FindRow(label, HasUnit)) {
      if (std::ssize(names) > kFewCategories) return CheckManyNumberedClasses(table);
      MUSTER_RETURN_IF_ERROR(CheckFewNumberedClasses(table));
    }
  }
  if (const std::optional<std::string> found = FindMeasurement(table, label)) {
    return NoClasses(Concat(*found, ", and no class"));
  }
  if (!NearlyAllDiffer(label)) return absl::OkStatus();
  return NoClasses(Concat("the column ", Quote(label.name), " has ", names.size(),
                          " different values in ", table.num_rows(),
                          " rows, so they do not look like classes"));
}

}  // namespace muster::internal
