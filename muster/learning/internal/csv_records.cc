#include "muster/learning/internal/csv_records.h"

#include <algorithm>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

bool IsPadding(char c) { return c == ' ' || c == '\t' || c == '\0' || c == '\x1a'; }

}  // namespace

absl::StatusOr<bool> CsvReader::Next() {
  while (next_.offset < text_.size()) {
    start_ = next_;
    fields_.clear();
    unescaped_.clear();
    for (bool more = true; more;) {
      SkipPadding();
      if (!AtLineEnd() && text_[next_.offset] == '"') {
        MUSTER_ASSIGN_OR_RETURN(const std::string_view field, TakeQuoted());
        fields_.push_back(field);
      } else {
        fields_.push_back(TakeBare());
      }
      more = !AtLineEnd();
      if (more) ++next_.offset;
    }
    TakeLineEnd();
    bool any = false;
    for (std::string_view& field : fields_) {
      while (!field.empty() && IsPadding(field.front())) field.remove_prefix(1);
      while (!field.empty() && IsPadding(field.back())) field.remove_suffix(1);
      any = any || !field.empty();
    }
    if (any) return true;
  }
  return false;
}

void CsvReader::SkipFault() {
  next_ = start_;
  while (!AtLineEnd()) ++next_.offset;
  TakeLineEnd();
}

bool CsvReader::AtLineEnd() const {
  return next_.offset == text_.size() || text_[next_.offset] == '\n' || text_[next_.offset] == '\r';
}

void CsvReader::TakeLineEnd() {
  if (next_.offset == text_.size()) return;
  next_.offset += text_.substr(next_.offset).starts_with("\r\n") ? 2 : 1;
  ++next_.line;
}

// A run of spaces is one separator, and a run of tabs several.
void CsvReader::SkipPadding() {
  while (!AtLineEnd() && IsPadding(text_[next_.offset]) &&
         (text_[next_.offset] != separator_ || separator_ == ' ')) {
    ++next_.offset;
  }
}

absl::StatusOr<std::string_view> CsvReader::TakeQuoted() {
  const auto fault = [&](std::string_view cause) {
    return InvalidArgument("row ", start_.line, ", column ", fields_.size() + 1, ": ", cause);
  };
  const size_t first = ++next_.offset;
  std::string* unescaped = nullptr;
  for (;; ++next_.offset) {
    const size_t from = next_.offset;
    while (next_.offset < text_.size() && text_[next_.offset] != '"') {
      AtLineEnd() ? TakeLineEnd() : void(++next_.offset);
    }
    if (next_.offset == text_.size()) return fault("a quote is opened and never closed");
    const bool doubled = text_.substr(++next_.offset).starts_with('"');
    if (doubled && unescaped == nullptr) unescaped = &unescaped_.emplace_back();
    if (unescaped != nullptr) *unescaped += text_.substr(from, next_.offset - from - !doubled);
    if (!doubled) break;
  }
  const std::string_view field =
      unescaped != nullptr ? *unescaped : text_.substr(first, next_.offset - first - 1);
  if (separator_ != ' ') SkipPadding();
  if (AtLineEnd() || text_[next_.offset] == separator_) return field;
  return fault("text follows a closing quote; one is missing, or one inside is not doubled");
}

std::string_view CsvReader::TakeBare() {
  const size_t first = next_.offset;
  while (!AtLineEnd() && text_[next_.offset] != separator_) ++next_.offset;
  return text_.substr(first, next_.offset - first);
}

}  // namespace muster::internal
