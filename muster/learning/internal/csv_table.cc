// Reads a CSV text twice: to learn what each column holds, and then to convert it.
#include <algorithm>
#include <cmath>
#include <limits>

#include "muster/base/status.h"
#include "muster/learning/internal/cells.h"
#include "muster/learning/internal/csv_records.h"
#include "muster/learning/internal/table.h"

namespace muster::internal {
namespace {

using Role = Roles::Role;

// The cells of one kind in a column.
struct Tally {
  void Add(int64_t at, std::string_view cell) {
    if (count++ > 0) return;
    line = at;
    first = cell;
  }

  int64_t count = 0;
  int64_t line = 0;
  std::string first;
};

struct Census {
  void Add(int64_t line, std::string_view cell) {
    if (cell.empty()) return;
    ++filled;
    const std::optional<double> with_point = ParseNumber(cell, '.');
    const bool marked = std::ranges::any_of(cell, [](char c) { return c == '.' || c == ','; });
    const std::optional<double> with_comma = marked ? ParseNumber(cell, ',') : with_point;
    if (!with_point && !with_comma) {
      if (!MeansMissing(cell)) words.Add(line, cell);
      return;
    }
    ++numbers;
    if (marked) (!with_comma ? points : !with_point ? commas : either).Add(line, cell);
  }

  // Names such as "2" and "5more" may mix, but a few words among numbers are a fault, and so are
  // words among many fractions.
  bool HoldsNumbers() const {
    return numbers > 0 &&
           (numbers >= words.count || points.count + commas.count > words.count / 10);
  }

  int64_t filled = 0;
  int64_t numbers = 0;
  Tally words;
  // Numbers that only a decimal point explains, only a decimal comma, and either, as "1,234".
  Tally points;
  Tally commas;
  Tally either;
};

struct Converter {
  bool used = false;
  char decimal_mark = 0;  // For numbers.
  Tensor numbers;
  CategoryBuilder names;
};

bool IsText(std::string_view text) {
  const std::string_view start = text.substr(0, 1024);
  const auto is_binary = [](char c) { return c >= 0 && c < ' ' && (c < '\t' || c > '\r'); };
  return 16 * static_cast<size_t>(std::ranges::count_if(start, is_binary)) <= start.size();
}

// Whether all could be a spreadsheet's counts of days, for dates from 1950 to 2050.
bool LookLikeDates(std::span<const double> numbers) {
  const auto is_date = [](double x) { return x >= 18264 && x <= 55153 && x == std::trunc(x); };
  return std::ranges::any_of(numbers, is_date) &&
         std::ranges::all_of(numbers, [&](double x) { return std::isnan(x) || is_date(x); });
}

class CsvTableReader {
 public:
  CsvTableReader(std::string_view text, CsvLayout layout, const TableOptions& options)
      : text_(text), layout_(std::move(layout)), options_(options), censuses_(width()) {
    for (size_t i = 0; i < width(); ++i) {
      names_.push_back(layout_.names[i].empty() ? Concat("column ", i + 1) : layout_.names[i]);
    }
  }

  absl::StatusOr<DataTable> Read() && {
    MUSTER_ASSIGN_OR_RETURN(roles_, Roles::Assign(names_, options_, /*numbered=*/true));
    MUSTER_RETURN_IF_ERROR(ForEachRow([&](int64_t line, Fields fields) {
      table_.lines.push_back(line);
      for (size_t i = 0; i < width(); ++i) censuses_[i].Add(line, fields[i]);
      return absl::OkStatus();
    }));
    if (table_.lines.empty()) return InvalidArgument("it has no rows below its header");
    if (totals_line_ != 0) Note("row ", totals_line_, " holds totals, and is left out");
    if (!layout_.has_header) Note("there is no header; the data starts in row ", table_.lines[0]);
    MUSTER_RETURN_IF_ERROR(ChooseLabel());
    MUSTER_ASSIGN_OR_RETURN(std::vector<Converter> converters, MakeConverters());
    MUSTER_RETURN_IF_ERROR(Convert(converters));
    for (size_t i = 0; i < width(); ++i) {
      if (converters[i].used) Keep(i, std::move(converters[i]));
    }
    return std::move(table_);
  }

 private:
  using Fields = std::span<const std::string_view>;

  size_t width() const { return layout_.names.size(); }

  template <typename... Pieces>
  void Note(const Pieces&... pieces) {
    table_.notes.push_back(Concat(pieces...));
  }

  template <typename... Pieces>
  absl::Status Fault(int64_t line, size_t column, const Pieces&... cause) const {
    return InvalidArgument("row ", line, ", column ", Quote(names_[column]), ": ", cause...);
  }

  // Warns of a guess that another order of the columns, or a coordinate called y, would upset.
  absl::Status ChooseLabel() {
    const auto is_filled = [&](size_t i) { return censuses_[i].filled > 0; };
    if (!roles_.label) {
      MUSTER_RETURN_IF_ERROR(roles_.TakeLastAsLabel(is_filled));
      Note("the last column, ", Quote(names_[*roles_.label]),
           ", is taken for the labels; --label-column chooses");
    } else if (const size_t at = *roles_.label;
               options_.label_column.empty() && at > 0 && at + 1 < width() &&
               Fold(names_[at]) == "y" &&
               (Fold(names_[at - 1]) == "x" || Fold(names_[at + 1]) == "x")) {
      Note("the column ", Quote(names_[at]),
           " is taken for the labels, and not for a coordinate; --label-column chooses");
    }
    return absl::OkStatus();
  }

  absl::Status CheckLength(int64_t line, Fields fields) const {
    if (fields.size() < width()) {
      return Fault(line, fields.size(), "it is missing; the row has ", fields.size(), " of ",
                   width(), " fields, and starts with ", Quote(fields[0]));
    }
    for (size_t i = width(); i < fields.size(); ++i) {
      if (fields[i].empty()) continue;
      return InvalidArgument("row ", line, ", column ", i + 1, ": ", Quote(fields[i]),
                             " lies beyond the table's ", width(), " columns; a value with ",
                             Quote({&layout_.separator, 1}), " in it needs quotes");
    }
    return absl::OkStatus();
  }

  // Files that were joined repeat their header.
  bool RepeatsHeader(Fields fields) const {
    return layout_.has_header && fields.size() >= width() &&
           std::ranges::equal(fields.first(width()), layout_.names);
  }

  // A last row that starts with "Total", where the column has no other such value.
  bool HoldsTotals(const CsvReader& reader) const {
    if (reader.end().offset <= last_content_) return false;
    const std::string_view first = *std::ranges::find_if_not(reader.fields(), std::ranges::empty);
    std::string word = Fold(first);
    if (word.ends_with(':')) word.pop_back();
    return (word == "total" || word == "totals" || word == "grand total" || word == "sum") &&
           text_.find(first, layout_.rows.offset) >= reader.start().offset;
  }

  absl::Status ForEachRow(absl::FunctionRef<absl::Status(int64_t, Fields)> visit) {
    CsvReader reader(text_, layout_.separator, layout_.rows);
    while (true) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, reader.Next());
      if (!more) return absl::OkStatus();
      const Fields fields = reader.fields();
      const int64_t line = reader.start().line;
      if (RepeatsHeader(fields) || (fields.size() == 1 && fields[0] == "```")) continue;
      if (HoldsTotals(reader)) {
        totals_line_ = line;
        continue;
      }
      MUSTER_RETURN_IF_ERROR(CheckLength(line, fields));
      MUSTER_RETURN_IF_ERROR(visit(line, fields));
    }
  }

  bool IsNumeric(size_t column) const {
    return roles_.of[column] == Role::kFeature && !roles_.declared[column] &&
           censuses_[column].HoldsNumbers();
  }

  // The mark that all the columns of numbers agree on, if any shows one.
  std::optional<char> MarkOfFile() const {
    bool points = false;
    bool commas = false;
    for (size_t i = 0; i < width(); ++i) {
      points = points || (IsNumeric(i) && censuses_[i].points.count > 0);
      commas = commas || (IsNumeric(i) && censuses_[i].commas.count > 0);
    }
    if (points == commas) return {};
    return points ? '.' : ',';
  }

  absl::StatusOr<char> MarkOf(size_t column, std::optional<char> of_file) const {
    if (options_.decimal_mark) return *options_.decimal_mark;
    const Census& census = censuses_[column];
    if (census.points.count + census.commas.count > 0) {
      return census.points.count >= census.commas.count ? '.' : ',';
    }
    if (of_file) return *of_file;
    const Tally& doubt = census.either;
    if (doubt.first.find(',') == std::string::npos && layout_.separator != ';') return '.';
    if (doubt.count == 0) return '.';
    return Fault(doubt.line, column, Quote(doubt.first),
                 " is ambiguous, as its mark may separate decimals or thousands; give "
                 "--decimal-mark point or comma");
  }

  absl::StatusOr<std::vector<Converter>> MakeConverters() {
    const std::optional<char> of_file = MarkOfFile();
    std::vector<Converter> converters(width());
    for (size_t i = 0; i < width(); ++i) {
      if (roles_.of[i] == Role::kIgnored) continue;
      if (roles_.of[i] == Role::kFeature && censuses_[i].filled == 0) {
        if (!layout_.names[i].empty()) Note("the column ", Quote(names_[i]), " is empty");
        continue;
      }
      converters[i].used = true;
      if (!IsNumeric(i)) continue;
      MUSTER_ASSIGN_OR_RETURN(converters[i].decimal_mark, MarkOf(i, of_file));
      MUSTER_ASSIGN_OR_RETURN(converters[i].numbers,
                              Tensor::Allocate(DType::kFloat64, {std::ssize(table_.lines)}));
    }
    return converters;
  }

  absl::StatusOr<double> NumberIn(std::string_view cell, char mark, int64_t line,
                                  size_t column) const {
    if (const std::optional<double> number = ParseNumber(cell, mark)) return *number;
    if (MeansMissing(cell)) return std::numeric_limits<double>::quiet_NaN();
    if (ParseNumber(cell)) {
      return Fault(line, column, Quote(cell), " does not fit the column's decimal ",
                   mark == '.' ? "point" : "comma");
    }
    return Fault(line, column, Quote(cell), " is not a finite number, unlike ",
                 censuses_[column].numbers,
                 " other values there; mend it, or see --ignore-columns and --category-columns");
  }

  absl::Status Convert(std::vector<Converter>& converters) {
    int64_t row = 0;
    return ForEachRow([&](int64_t line, Fields fields) -> absl::Status {
      for (size_t i = 0; i < width(); ++i) {
        Converter& converter = converters[i];
        if (converter.numbers.valid()) {
          MUSTER_ASSIGN_OR_RETURN(converter.numbers.mutable_data<double>()[row],
                                  NumberIn(fields[i], converter.decimal_mark, line, i));
        } else if (converter.used) {
          converter.names.Add(fields[i]);
        }
      }
      ++row;
      return absl::OkStatus();
    });
  }

  void Keep(size_t i, Converter converter) {
    DataColumn column = converter.numbers.valid()
                            ? DataColumn{names_[i], std::move(converter.numbers)}
                            : converter.names.Finish(names_[i], options_.match_case, table_.notes);
    column.declared = roles_.declared[i];
    if (roles_.of[i] == Role::kLabel) {
      table_.label = std::move(column);
    } else if (roles_.of[i] == Role::kClient) {
      table_.client = std::move(column);
    } else if (i == 0 && layout_.has_header && layout_.names[0].empty() && !column.declared) {
      Note("the first column has no name, and is left out as the rows' index");
    } else {
      if (!column.categories && LookLikeDates(column.values.values<double>())) {
        Note("the column ", Quote(column.name),
             " may hold a spreadsheet's dates, and is taken as numbers; --ignore-columns would "
             "leave it out");
      }
      table_.features.push_back(std::move(column));
    }
  }

  std::string_view text_;
  size_t last_content_ = text_.find_last_not_of("\r\n,;\t| \"");
  CsvLayout layout_;
  const TableOptions& options_;
  std::vector<std::string> names_;  // None is empty.
  std::vector<Census> censuses_;
  Roles roles_;
  int64_t totals_line_ = 0;
  DataTable table_;
};

}  // namespace

absl::StatusOr<DataTable> ParseCsvTable(std::string bytes, const TableOptions& options) {
  if (options.decimal_mark.value_or('.') != '.' && options.decimal_mark != ',') {
    return InvalidArgument("the decimal mark must be a point or a comma");
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string text, ToUtf8(std::move(bytes)));
  if (!IsText(text)) {
    return InvalidArgument(
        "it is neither CSV text nor an .npz file; for IDX files give their folder");
  }
  const std::string& known_name =
      options.label_column.empty() ? options.client_column : options.label_column;
  MUSTER_ASSIGN_OR_RETURN(CsvLayout layout, CsvLayout::Find(text, known_name));
  return CsvTableReader(text, std::move(layout), options).Read();
}

}  // namespace muster::internal
