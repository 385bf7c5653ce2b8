// Finds a CSV text's separator and its header, which may lie below a title, or be absent.
#include <algorithm>
#include <map>
#include <span>

#include "muster/base/status.h"
#include "muster/learning/internal/cells.h"
#include "muster/learning/internal/csv_records.h"
#include "muster/learning/internal/table.h"

namespace muster::internal {
namespace {

constexpr size_t kSampleRecords = 200;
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
  Sample(std::string_view text, char separator, CsvReader::Position start) : separator(separator) {
    CsvReader reader(text, separator, start);
    std::map<size_t, size_t> lengths;
    for (size_t tries = 0; tries < kSampleRecords; ++tries) {
      const absl::StatusOr<bool> more = reader.Next();
      if (!more.ok()) {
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
  std::vector<Record> records;
  size_t width = 0;  // The commonest number of fields.
};

// Of those that score alike the first wins, so spaces separate only where nothing else does.
Sample BestSample(std::string_view text) {
  CsvReader first_line(text, '\n', {});
  if (first_line.Next().value_or(false)) {
    // Excel's hint. A tab there has been dropped as padding.
    const std::string hint = Fold(first_line.fields()[0]);
    if (hint == "sep=") return Sample(text, '\t', first_line.end());
    if (hint.size() >= 5 && hint.starts_with("sep="))
      return Sample(text, hint[4], first_line.end());
  }
  Sample best(text, kSeparators[0], {});
  double best_score = best.Score();
  for (const char separator : kSeparators.substr(1)) {
    Sample other(text, separator, {});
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

// Whether each field is found again further down its column, as no header's is.
bool Recurs(const Sample& sample, const Record& record) {
  const std::span<const Record> below(&record + 1, sample.records.data() + sample.records.size());
  for (size_t i = 0; i < record.fields.size(); ++i) {
    const auto has_it = [&](const Record& other) {
      return i < other.fields.size() && other.fields[i] == record.fields[i] &&
             other.fields != record.fields;
    };
    if (std::ranges::none_of(below, has_it)) return false;
  }
  return true;
}

// The index of the first record that is surely data, or the number of records.
size_t FirstData(const Sample& sample) {
  const std::vector<size_t> numeric = NumericColumns(sample);
  const auto is_data = [&](const Record& record) {
    if (2 * record.fields.size() <= sample.width) return false;
    if (numeric.empty()) return Recurs(sample, record);
    size_t numbers = 0;
    size_t words = 0;
    for (const size_t i : numeric) {
      if (i >= record.fields.size() || MeansMissing(record.fields[i])) continue;
      ++(ParseNumber(record.fields[i]) ? numbers : words);
    }
    return numbers > words;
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

}  // namespace

absl::StatusOr<CsvLayout> CsvLayout::Find(std::string_view text, std::string_view known_name) {
  const Sample sample = BestSample(text);
  if (sample.width < 2) {
    CsvReader reader(text, sample.separator, {});
    for (size_t i = 0; i < kSampleRecords; ++i) MUSTER_RETURN_IF_ERROR(reader.Next().status());
    if (sample.records.empty()) return InvalidArgument("it is empty");
    return InvalidArgument("row ", sample.records.back().start.line,
                           " has one column, and a table needs features and labels, with commas, "
                           "semicolons or tabs between them");
  }
  const size_t width = UsedWidth(sample);
  const std::span<const Record> records = sample.records;
  const size_t first_data = FirstData(sample);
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
  if (header == nullptr) header = Fullest(above_data, width, [](const Record&) { return true; });
  if (header == nullptr) {
    return CsvLayout{sample.separator, std::vector<std::string>(width), false,
                     records[first_data < records.size() ? first_data : 0].start};
  }
  CsvLayout layout{sample.separator, header->fields, true, header->end};
  layout.names.resize(std::max(header->length(), std::min(width, header->fields.size())));
  // numpy.savetxt writes its header as a comment.
  if (layout.names[0].starts_with("# ")) layout.names[0].erase(0, 2);
  return layout;
}

}  // namespace muster::internal
