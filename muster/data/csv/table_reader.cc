// Reads a CSV text twice: to learn what each column holds, and then to convert it.
#include <algorithm>
#include <cmath>
#include <limits>

#include "muster/base/status.h"
#include "muster/data/csv/records.h"
#include "muster/data/csv/statistics.h"
#include "muster/data/csv/text_decoding.h"
#include "muster/data/tables/cells.h"
#include "muster/data/tables/columns.h"

namespace muster::internal {
namespace {

using Role = Roles::Role;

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
  CsvTableReader(std::string_view text, CsvLayout layout, const TableOptions& options,
                 bool has_labels)
      : text_(text),
        layout_(std::move(layout)),
        options_(options),
        has_labels_(has_labels),
        statistics_(width()) {
    for (size_t i = 0; i < width(); ++i) {
      names_.push_back(layout_.names[i].empty() ? Concat("column ", i + 1) : layout_.names[i]);
    }
  }

  absl::StatusOr<DataTable> Read() && {
    const auto assign = has_labels_ ? Roles::Assign : Roles::AssignGiven;
    MUSTER_ASSIGN_OR_RETURN(roles_, assign(names_, options_, /*numbered=*/true));
    if (layout_.title_end != 0) {
      Note("the text up to row ", layout_.title_end, " is taken for a title, and left out");
    }
    MUSTER_RETURN_IF_ERROR(CollectStatistics());
    if (!layout_.has_header) Note("there is no header; the data starts in row ", table_.lines[0]);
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

  absl::Status ChooseLabel(Fields last_row) {
    if (!roles_.label) {
      MUSTER_RETURN_IF_ERROR(roles_.TakeLastAsLabel([&](size_t i) {
        return !statistics_[i].empty() || (i < last_row.size() && !last_row[i].empty());
      }));
      Note("the last column, ", Quote(names_[*roles_.label]),
           ", is taken for the labels; --label-column chooses");
      return absl::OkStatus();
    }
    const size_t at = *roles_.label;
    const bool may_be_coordinate = options_.label_column.empty() && at > 0 && at + 1 < width() &&
                                   Fold(names_[at]) == "y" &&
                                   (Fold(names_[at - 1]) == "x" || Fold(names_[at + 1]) == "x");
    if (!may_be_coordinate) return absl::OkStatus();
    if (!roles_.as_categories[at]) {
      return InvalidArgument("the column ", Quote(names_[at]),
                             " could be the labels or a coordinate; choose with --label-column");
    }
    Note("the column ", Quote(names_[at]),
         " is taken for the labels, and not for a coordinate; --label-column chooses");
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
                             Quote({&layout_.separator, 1}),
                             " in it needs quotes, and each column needs a place in the header");
    }
    return absl::OkStatus();
  }

  // Files that were joined repeat their header. But if the names are all numbers, as pandas' are by
  // default, a row that equals them may be data.
  bool RepeatsHeader(Fields fields) const {
    if (!layout_.has_header || fields.size() < width()) return false;
    const auto is_name = [](std::string_view field, std::string_view name) {
      return field == name || Fold(field) == Fold(name);
    };
    const auto is_word = [](std::string_view name) { return !name.empty() && !ParseNumber(name); };
    return std::ranges::equal(fields.first(width()), layout_.names, is_name) &&
           std::ranges::any_of(layout_.names, is_word);
  }

  absl::Status ForEachRow(absl::FunctionRef<absl::Status(int64_t, Fields)> visit) const {
    CsvReader reader(text_, layout_.separator, layout_.rows);
    while (true) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, reader.Next());
      if (!more) return absl::OkStatus();
      const Fields fields = reader.fields();
      const bool is_code_fence = fields.size() == 1 && fields[0] == "```";
      if (is_code_fence || RepeatsHeader(fields)) continue;
      MUSTER_RETURN_IF_ERROR(visit(reader.start().line, fields));
    }
  }

  absl::Status Count(int64_t line, Fields fields) {
    MUSTER_RETURN_IF_ERROR(CheckLength(line, fields));
    table_.lines.push_back(line);
    for (size_t i = 0; i < width(); ++i) statistics_[i].Add(line, fields[i]);
    return absl::OkStatus();
  }

  // Each row is counted only once the next has been read, so that the last can be compared with
  // the sums of the others.
  absl::Status CollectStatistics() {
    int64_t held_line = 0;
    std::vector<std::string> held;
    std::vector<std::string_view> held_fields;
    MUSTER_RETURN_IF_ERROR(ForEachRow([&](int64_t line, Fields fields) -> absl::Status {
      if (held_line != 0) MUSTER_RETURN_IF_ERROR(Count(held_line, held_fields));
      held_line = line;
      held.assign(fields.begin(), fields.end());
      held_fields.assign(held.begin(), held.end());
      return absl::OkStatus();
    }));
    if (held_line != 0) {
      if (has_labels_) MUSTER_RETURN_IF_ERROR(ChooseLabel(held_fields));
      MUSTER_RETURN_IF_ERROR(CountLastRow(held_line, held_fields));
    }
    if (table_.lines.empty()) return InvalidArgument("it has no rows below its header");
    return absl::OkStatus();
  }

  absl::Status CountLastRow(int64_t line, Fields fields) {
    if (options_.last_row == TableOptions::LastRow::kDrop) return absl::OkStatus();
    if (options_.last_row == TableOptions::LastRow::kKeep) return Count(line, fields);
    const LastRowKind kind = ClassifyLastRow(fields, statistics_, std::ssize(table_.lines),
                                             roles_.label.value_or(width() - 1));
    if (kind == LastRowKind::kTotals) {
      Note("row ", line, " holds totals, and is left out");
      return absl::OkStatus();
    }
    if (kind == LastRowKind::kDoubtful) {
      return InvalidArgument("row ", line, " looks like a row of totals, but not all its values ",
                             "are the sums of their columns; give --last-row drop or keep");
    }
    const absl::Status status = Count(line, fields);
    if (status.ok()) return status;
    return InvalidArgument(status.message(), "; --last-row drop would leave the row out");
  }

  bool IsNumeric(size_t column) const {
    const bool is_numeric_label =
        roles_.of[column] == Role::kLabel && options_.labels != TableOptions::Labels::kClasses;
    return (roles_.of[column] == Role::kFeature || is_numeric_label) &&
           !roles_.as_categories[column] &&
           (roles_.as_numbers[column] || statistics_[column].HoldsNumbers());
  }

  // The mark that all the columns of numbers agree on, if any shows one.
  std::optional<char> MarkOfFile() const {
    bool points = false;
    bool commas = false;
    for (size_t i = 0; i < width(); ++i) {
      points = points || (IsNumeric(i) && statistics_[i].numbers().points.count > 0);
      commas = commas || (IsNumeric(i) && statistics_[i].numbers().commas.count > 0);
    }
    if (points == commas) return {};
    return points ? '.' : ',';
  }

  absl::StatusOr<char> MarkOf(size_t column, std::optional<char> of_file) const {
    if (options_.decimal_mark) return *options_.decimal_mark;
    const NumberStatistics& numbers = statistics_[column].numbers();
    if (numbers.points.count + numbers.commas.count > 0) {
      return numbers.points.count >= numbers.commas.count ? '.' : ',';
    }
    if (of_file) return *of_file;
    const Occurrences& ambiguous = numbers.either;
    if (ambiguous.count == 0) return '.';
    // "1.234" is a fraction, unless the file has semicolons, as where commas mark decimals, or the
    // column also has numbers such as 987, as if it counted into the thousands.
    const bool points_may_group =
        layout_.separator == ';' || (layout_.separator != ',' && numbers.has_plain_hundreds);
    if (ambiguous.first.find(',') == std::string::npos && !points_may_group) return '.';
    return Fault(ambiguous.line, column, Quote(ambiguous.first),
                 " is ambiguous, as its mark may separate decimals or thousands; give "
                 "--decimal-mark point or comma");
  }

  // "$5" and "€5" are different amounts, and "12" beside "12%" may be 12 or 0.12.
  absl::Status CheckOneUnit(size_t column) const {
    const NumberStatistics& numbers = statistics_[column].numbers();
    const bool percent = SymbolOf(numbers.with_symbol.first) == "%";
    const Occurrences& other = percent && numbers.with_other_symbol.count == 0
                                   ? numbers.without_symbol
                                   : numbers.with_other_symbol;
    if (other.count == 0) return absl::OkStatus();
    return Fault(other.line, column, Quote(other.first), " is not in the unit of ",
                 Quote(numbers.with_symbol.first), " in row ", numbers.with_symbol.line,
                 "; write the column in one unit, or name it in --ignore-columns");
  }

  absl::StatusOr<std::vector<Converter>> MakeConverters() {
    const std::optional<char> of_file = MarkOfFile();
    std::vector<Converter> converters(width());
    for (size_t i = 0; i < width(); ++i) {
      if (roles_.of[i] == Role::kIgnored) continue;
      if (roles_.of[i] == Role::kFeature && statistics_[i].empty()) {
        if (!layout_.names[i].empty()) Note("the column ", Quote(names_[i]), " is empty");
        continue;
      }
      converters[i].used = true;
      if (!IsNumeric(i)) continue;
      MUSTER_RETURN_IF_ERROR(CheckOneUnit(i));
      MUSTER_ASSIGN_OR_RETURN(converters[i].decimal_mark, MarkOf(i, of_file));
      MUSTER_ASSIGN_OR_RETURN(converters[i].numbers,
                              Tensor::Allocate(DType::kFloat64, {std::ssize(table_.lines)}));
    }
    return converters;
  }

  absl::StatusOr<double> NumberIn(std::string_view cell, char mark, int64_t line,
                                  size_t column) const {
    const std::string_view digits = statistics_[column].WithoutUnit(cell);
    if (const std::optional<double> number = ParseNumber(digits, mark)) return *number;
    if (MeansMissing(cell)) return std::numeric_limits<double>::quiet_NaN();
    if (ParseNumber(digits)) {
      return Fault(line, column, Quote(cell), " does not fit the column's decimal ",
                   mark == '.' ? "point" : "comma", "; mend it, or see --decimal-mark");
    }
    return Fault(line, column, Quote(cell), " is not a finite number, unlike ",
                 statistics_[column].numbers().count,
                 " other values there; mend it, or see --ignore-columns and --category-columns");
  }

  absl::Status Convert(std::vector<Converter>& converters) {
    int64_t row = 0;
    return ForEachRow([&](int64_t line, Fields fields) -> absl::Status {
      if (line > table_.lines.back()) return absl::OkStatus();  // A last row that is left out.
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

  DataColumn FinishNumbers(size_t i, Tensor numbers) {
    if (!statistics_[i].unit().empty()) {
      Note("the column ", Quote(names_[i]), " is read as numbers of ", Quote(statistics_[i].unit()),
           "; --category-columns would read it as texts");
    } else if (roles_.of[i] == Role::kFeature && !roles_.as_numbers[i] &&
               LookLikeDates(numbers.values<double>())) {
      Note("the column ", Quote(names_[i]),
           " may hold a spreadsheet's dates, and is taken as numbers; --ignore-columns would "
           "leave it out");
    }
    return {.name = names_[i], .values = std::move(numbers), .declared = roles_.as_numbers[i]};
  }

  void Keep(size_t i, Converter converter) {
    DataColumn column = converter.numbers.valid() ? FinishNumbers(i, std::move(converter.numbers))
                                                  : converter.names.Finish(names_[i], roles_.of[i],
                                                                           roles_.as_categories[i],
                                                                           options_, table_.notes);
    column.is_unnamed_first = i == 0 && layout_.has_header && layout_.names[0].empty();
    if (roles_.of[i] == Role::kLabel) {
      table_.label = std::move(column);
    } else if (roles_.of[i] == Role::kClient) {
      table_.client = std::move(column);
    } else {
      table_.features.push_back(std::move(column));
    }
  }

  std::string_view text_;
  CsvLayout layout_;
  const TableOptions& options_;
  bool has_labels_;
  std::vector<std::string> names_;  // None is empty.
  std::vector<ColumnStatistics> statistics_;
  Roles roles_;
  DataTable table_;
};

}  // namespace

absl::StatusOr<DataTable> ParseCsvTable(std::string bytes, const TableOptions& options,
                                        bool has_labels) {
  if (options.decimal_mark.value_or('.') != '.' && options.decimal_mark != ',') {
    return InvalidArgument("the decimal mark must be a point or a comma");
  }
  const bool starts_as_text = IsText(bytes);
  const absl::StatusOr<std::string> text =
      DecodeText(std::exchange(bytes, {}), options.encoding.value_or("UTF-8"));
  constexpr std::string_view kOtherFormats =
      "neither CSV text nor an .npz file; for IDX files give their folder";
  if (!text.ok() && !starts_as_text) {
    return InvalidArgument(text.status().message(), "; or else it is ", kOtherFormats);
  }
  MUSTER_RETURN_IF_ERROR(text.status());
  if (!IsText(*text)) {
    return InvalidArgument("it is ", kOtherFormats,
                           ", and for UTF-16 text --encoding utf-16le or utf-16be");
  }
  MUSTER_ASSIGN_OR_RETURN(CsvLayout layout, CsvLayout::Find(*text, options, has_labels));
  return CsvTableReader(*text, std::move(layout), options, has_labels).Read();
}

}  // namespace muster::internal
