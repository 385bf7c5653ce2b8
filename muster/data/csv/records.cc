#include "muster/data/csv/records.h"

#include <algorithm>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

// Without CSV_STRICT, a stray quote would silently join the rows up to the next one.
constexpr unsigned char kOptions = CSV_STRICT | CSV_EMPTY_IS_NULL;
// libcsv grows its buffer by a fixed step, which is 128 bytes by default.
constexpr size_t kBufferStep = 1 << 16;

// Old programs end a file with zeros or with Ctrl-Z.
int IsPadding(unsigned char c) { return c == ' ' || c == '\t' || c == '\0' || c == '\x1a'; }

// With its line end, if it has one.
std::string_view LineAt(std::string_view text, size_t offset) {
  const std::string_view rest = text.substr(offset);
  const size_t length =
      std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; }) - rest.begin();
  return rest.substr(0, length + (rest.substr(length).starts_with("\r\n") ? 2 : 1));
}

}  // namespace

CsvReader::Position CsvReader::Position::NextLine(std::string_view text) const {
  return {offset + LineAt(text, offset).size(), line + 1};
}

CsvReader::CsvReader(std::string_view text, char separator, Position start)
    : text_(text), separator_(separator), next_(start) {
  StartParser();
}

CsvReader::~CsvReader() { csv_free(&parser_); }

void CsvReader::StartParser() {
  csv_init(&parser_, kOptions);
  csv_set_delim(&parser_, separator_);
  csv_set_space_func(&parser_, IsPadding);
  csv_set_blk_size(&parser_, kBufferStep);
}

absl::StatusOr<bool> CsvReader::Next() {
  while (next_.offset < text_.size()) {
    MUSTER_RETURN_IF_ERROR(ReadRecord());
    if (content_.empty()) continue;
    fields_.clear();
    size_t begin = 0;
    for (const size_t end : field_ends_) {
      fields_.push_back(std::string_view(content_).substr(begin, end - begin));
      begin = end;
    }
    return true;
  }
  return false;
}

void CsvReader::SkipFault() {
  csv_free(&parser_);
  StartParser();
  next_ = start_.NextLine(text_);
}

// The parser gets one line at a time, so that we know the line of each record.
absl::Status CsvReader::ReadRecord() {
  start_ = next_;
  content_.clear();
  field_ends_.clear();
  do {
    if (next_.offset == text_.size()) return Fault("a quote is opened and never closed");
    const std::string_view line = LineAt(text_, next_.offset);
    next_ = {next_.offset + line.size(), next_.line + 1};
    MUSTER_RETURN_IF_ERROR(Parse(line));
    if (next_.offset == text_.size()) MUSTER_RETURN_IF_ERROR(Parse("\n"));
  } while (parser_.quoted != 0);
  return absl::OkStatus();
}

absl::Status CsvReader::Parse(std::string_view text) {
  const auto parse = [&](std::string_view part) {
    const auto on_field = [](void* field, size_t size, void* reader) {
      static_cast<CsvReader*>(reader)->AddField(static_cast<const char*>(field), size);
    };
    return csv_parse(&parser_, part.data(), part.size(), on_field, nullptr, this);
  };
  while (true) {
    text.remove_prefix(parse(text));
    if (text.empty()) return absl::OkStatus();
    if (csv_error(&parser_) != CSV_EPARSE) return ResourceExhausted("a field is too long");
    if (parser_.quoted != 0) {
      return Fault("text follows a closing quote; one is missing, or one inside is not doubled");
    }
    // A quote within an unquoted field, as in 5'11", can only mean itself.
    csv_set_opts(&parser_, kOptions & ~CSV_STRICT);
    text.remove_prefix(parse(text.substr(0, 1)));
    csv_set_opts(&parser_, kOptions);
  }
}

void CsvReader::AddField(const char* data, size_t size) {
  // An unquoted empty field is null. A run of spaces is one separator, and a run of tabs several.
  if (data == nullptr && separator_ == ' ') return;
  std::string_view field(data, size);
  while (!field.empty() && IsPadding(field.front())) field.remove_prefix(1);
  while (!field.empty() && IsPadding(field.back())) field.remove_suffix(1);
  content_ += field;
  field_ends_.push_back(content_.size());
}

absl::Status CsvReader::Fault(std::string_view cause) const {
  return InvalidArgument("row ", start_.line, ", column ", field_ends_.size() + 1, ": ", cause);
}

}  // namespace muster::internal
