// Finds a CSV text's separator and its header, which may lie below a title, or be absent.
#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "muster/base/status.h"
#include "muster/data/csv/records.h"
#include "muster/data/tables/cells.h"
#include "muster/data/tables/columns.h"

namespace muster::internal {
namespace {

constexpr size_t kSampleRecords = 200;
// Where the texts of a column have so many rows each, one that occurs once stands out.
constexpr size_t kRowsOfACommonText = 8;
constexpr std::string_view kSeparators = ",;\t| ";

struct Record {
  // A table with row names leaves the first field of its header empty, so that one always counts.
  size_t CountFilled(size_t width) const {
    const auto end = fields.begin() + static_cast<ptrdiff_t>(std::min(width, fields.size()));
    return 1 + std::count_if(fields.begin() + 1, end, [](const auto& f) { return !f.empty(); });
  }

  // Without the empty fields at its end.
  size_t length() const {
    size_t count = fields.size();
    while (fields[count - 1].empty()) --count;
    return count;
  }

  std::vector<std::string> fields;  // At least one is not empty.
  CsvReader::Position start;
  CsvReader::Position end;
};

// The first records, as one separator splits them.
struct Sample {
  Sample(std::string_view text, char separator, CsvReader::Position start)
      : separator(separator), start(start) {
    CsvReader reader(text, separator, start);
    std::map<size_t, size_t> lengths;
    for (size_t tries = 0; tries < kSampleRecords; ++tries) {
      const absl::StatusOr<bool> more = reader.Next();
      if (!more.ok()) {
        first_fault.Update(more.status());
        reader.SkipFault();
        continue;
      }
      if (!*more) break;
      const auto& fields = reader.fields();
      records.push_back({{fields.begin(), fields.end()}, reader.start(), reader.end()});
      ++lengths[fields.size()];
    }
    size_t most = 0;
    for (const auto& [length, count] : lengths) {
      if (count >= most) std::tie(width, most) = std::pair(length, count);
    }
  }

  // The wrong separator gives records of uneven length, or leaves the right one inside the fields.
  double Score() const {
    const auto is_whole = [](const std::string& field) {
      return field.find_first_of(",;\t|") == std::string::npos || ParseNumber(field).has_value();
    };
    double score = 0;
    for (const Record& record : records) {
      if (width < 2 || record.fields.size() != width) continue;
      score += 0.01 + static_cast<double>(std::ranges::count_if(record.fields, is_whole)) /
                          static_cast<double>(width);
    }
    return score;
  }

  char separator;
  CsvReader::Position start;
  absl::Status first_fault;
  std::vector<Record> records;
  size_t width = 0;  // The commonest number of fields.
};

// Of those that score alike the first wins, so spaces separate only where nothing else does.
Sample BestSample(std::string_view text, int64_t first_line) {
  CsvReader::Position start;
  while (start.line < first_line && start.offset < text.size()) start = start.NextLine(text);

  // Excel's hint, such as "sep=;". It is read as one field, by a separator that no text holds.
  CsvReader hint_reader(text, '\x1f', {});
  const std::string hint = hint_reader.Next().value_or(false) ? Fold(hint_reader.fields()[0]) : "";
  if (hint.starts_with("sep=")) {
    const char separator = hint == "sep=" ? '\t' : hint[4];  // A tab was dropped as padding.
    return Sample(text, separator, start.line > hint_reader.end().line ? start : hint_reader.end());
  }

  Sample best(text, kSeparators[0], start);
  double best_score = best.Score();
  for (const char separator : kSeparators.substr(1)) {
    Sample other(text, separator, start);
    const double score = other.Score() * (separator == ' ' ? 0.5 : 1);
    if (score <= best_score) continue;
    best = std::move(other);
    best_score = score;
  }
  return best;
}

// The columns that hold mostly numbers, away from the top.
std::vector<size_t> NumericColumns(const Sample& sample) {
  std::vector<int> lead(sample.width);
  for (const Record& record : std::span(sample.records).subspan(sample.records.size() / 2)) {
    for (size_t i = 0; i < std::min(sample.width, record.fields.size()); ++i) {
      if (!MeansMissing(record.fields[i])) lead[i] += ParseNumber(record.fields[i]) ? 1 : -1;
    }
  }
  std::vector<size_t> columns;
  for (size_t i = 0; i < lead.size(); ++i) {
    if (lead[i] > 0) columns.push_back(i);
  }
  return columns;
}

// pandas names columns 0, 1, 2 and so on, unless it is given names.
bool CountsFromZero(const Record& record) {
  const std::span names = std::span(record.fields).subspan(record.fields[0].empty() ? 1 : 0);
  size_t count = 0;
  while (count < names.size() && names[count] == Concat(count)) ++count;
  return count >= 3 && count + 2 >= names.size();
}

// Whether a field is found again further down its column, as a header's seldom is.
bool Recurs(const Sample& sample, const Record& record, size_t column) {
  const std::span<const Record> below(&record + 1, sample.records.data() + sample.records.size());
  return std::ranges::any_of(below, [&](const Record& other) {
    return column < other.fields.size() && other.fields[column] == record.fields[column] &&
           other.fields != record.fields;
  });
}

// What speaks for a record being data, and against.
struct Evidence {
  Evidence(const Sample& sample, std::span<const size_t> numeric, const Record& record) {
    for (size_t i = 0; i < record.fields.size(); ++i) {
      if (MeansMissing(record.fields[i])) continue;
      if (std::ranges::binary_search(numeric, i)) {
        ++(ParseNumber(record.fields[i]) ? numbers : words);
      } else {
        ++(Recurs(sample, record, i) ? recurring_texts : unique_texts);
      }
    }
    const bool has_only_known_texts = words == 0 && recurring_texts > 0 && unique_texts == 0;
    is_data = 2 * record.fields.size() > sample.width && (numbers > words || has_only_known_texts);
  }

  // In the columns of numbers.
  size_t numbers = 0;
  size_t words = 0;
  // In the others.
  size_t recurring_texts = 0;
  size_t unique_texts = 0;

  bool is_data = false;
};

// The index of the first record that looks like data, or the number of records.
size_t FirstData(const Sample& sample, std::span<const size_t> numeric) {
  const auto is_data = [&](const Record& record) {
    return Evidence(sample, numeric, record).is_data;
  };
  const auto found = std::ranges::find_if(sample.records, is_data);
  const bool is_header = found != sample.records.end() && CountsFromZero(*found) &&
                         std::ranges::count_if(sample.records, CountsFromZero) == 1;
  return found - sample.records.begin() + (is_header ? 1 : 0);
}

// The first of the fullest records among those that qualify, if it fills over half the columns.
const Record* Fullest(std::span<const Record> records, size_t width,
                      absl::FunctionRef<bool(const Record&)> qualifies) {
  const Record* best = nullptr;
  size_t most = width / 2;
  for (const Record& record : records) {
    if (record.CountFilled(width) <= most || !qualifies(record)) continue;
    best = &record;
    most = record.CountFilled(width);
  }
  return best;
}

// The number of columns, without those that are empty throughout.
size_t UsedWidth(const Sample& sample) {
  size_t width = 0;
  for (const Record& record : sample.records) {
    if (record.fields.size() == sample.width) width = std::max(width, record.length());
  }
  return width;
}

// Whether a record of numbers may be a header all the same, as "400,410,420,species" is. Its texts
// are then found nowhere else, although one stands over a column that has few different ones.
bool MayNameColumns(const Sample& sample, std::span<const size_t> numeric, const Record& record) {
  if (Evidence(sample, numeric, record).recurring_texts > 0) return false;
  for (size_t i = 0; i < record.fields.size(); ++i) {
    if (MeansMissing(record.fields[i]) || ParseNumber(record.fields[i])) continue;
    std::set<std::string_view> texts;
    for (const Record& other : sample.records) {
      if (i < other.fields.size()) texts.insert(other.fields[i]);
    }
    if (texts.size() * kRowsOfACommonText <= sample.records.size()) return true;
  }
  return false;
}

absl::Status HeaderInDoubt(const Record& record) {
  return InvalidArgument("row ", record.start.line, ", which starts with ", Quote(record.fields[0]),
                         ", could be the header or data; give --header-row ", record.start.line,
                         ", or --header-row 0 if there is no header");
}

CsvLayout WithHeader(const Sample& sample, const Record& header) {
  CsvLayout layout{sample.separator, header.fields, true, header.end};
  layout.names.resize(std::max(header.length(), std::min(UsedWidth(sample), header.fields.size())));
  // numpy.savetxt writes its header as a comment.
  if (layout.names[0].starts_with("# ")) layout.names[0].erase(0, 2);
  return layout;
}

CsvLayout WithoutHeader(const Sample& sample, CsvReader::Position rows) {
  return {sample.separator, std::vector<std::string>(UsedWidth(sample)), false, rows};
}

// `known_name`, if not empty, is that of some column.
absl::StatusOr<CsvLayout> FindHeader(const Sample& sample, std::string_view known_name) {
  const size_t width = UsedWidth(sample);
  const std::span<const Record> records = sample.records;
  const std::vector<size_t> numeric = NumericColumns(sample);
  const size_t first_data = FirstData(sample, numeric);
  const auto above_data = records.first(first_data);

  // A header can look like data, if its names are numbers; and so can a line of a title.
  const std::string known = ParseNumber(known_name) ? "" : Fold(known_name);
  const auto has_known_name = [&](const Record& record) {
    return std::ranges::any_of(record.fields, [&](const std::string& field) {
      return known.empty() ? IsUsualLabelName(Fold(field)) : Fold(field) == known;
    });
  };
  const Record* header = Fullest(above_data, width, has_known_name);
  if (header == nullptr && std::ranges::count_if(records, has_known_name) == 1) {
    const size_t reach = known.empty() ? std::min(first_data + 1, records.size()) : records.size();
    header = Fullest(records.first(reach), width, has_known_name);
  }
  if (header == nullptr) {
    header = Fullest(above_data, width, [](const Record&) { return true; });
    if (header != nullptr && !CountsFromZero(*header)) {
      const Evidence evidence(sample, numeric, *header);
      if (evidence.recurring_texts > evidence.words) return HeaderInDoubt(*header);
    }
  }
  const Record& top =
      header != nullptr ? *header : records[first_data < records.size() ? first_data : 0];
  if (header == nullptr && MayNameColumns(sample, numeric, top)) return HeaderInDoubt(top);

  CsvLayout layout = header != nullptr ? WithHeader(sample, top) : WithoutHeader(sample, top.start);
  for (const Record& title : std::span(records.data(), &top)) {
    if (title.CountFilled(width) == width && Evidence(sample, numeric, title).is_data) {
      return InvalidArgument("row ", title.start.line, " looks like data, but lies above row ",
                             top.start.line, ", which looks like the header; give --header-row ",
                             top.start.line, " to skip what is above it, or --header-row 0");
    }
    layout.title_end = title.start.line;
  }
  return layout;
}

}  // namespace

absl::StatusOr<CsvLayout> CsvLayout::Find(std::string_view text, const TableOptions& options,
                                          bool has_labels) {
  const int64_t header_row = options.header_row.value_or(0);
  const Sample sample = BestSample(text, header_row);
  if (header_row != 0 && (sample.records.empty() || sample.records[0].start.line != header_row)) {
    return InvalidArgument("line ", header_row, " holds no header, so --header-row is wrong");
  }
  if (sample.width < (has_labels ? 2 : 1)) {
    MUSTER_RETURN_IF_ERROR(sample.first_fault);
    if (sample.records.empty()) return InvalidArgument("it is empty");
    return InvalidArgument("row ", sample.records.back().start.line,
                           " has one column, and a table needs features and labels, with commas, "
                           "semicolons or tabs between them");
  }
  if (header_row != 0) return WithHeader(sample, sample.records[0]);
  if (options.header_row) return WithoutHeader(sample, sample.start);
  MUSTER_ASSIGN_OR_RETURN(CsvLayout layout,
                          FindHeader(sample, options.label_column.empty() ? options.client_column
                                                                          : options.label_column));
  // A record with a stray quote is not in the sample. Above a header it is a title, but without one
  // it may be the header itself, or data.
  if (!layout.has_header) MUSTER_RETURN_IF_ERROR(sample.first_fault);
  return layout;
}

}  // namespace muster::internal
