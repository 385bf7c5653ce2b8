// The records of a CSV text, and where its table lies among them.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::internal {

// Splits text as RFC 4180 does, but takes any line end, drops the spaces around a field, and passes
// over records that hold nothing. It borrows the text.
class CsvReader {
 public:
  // Where a record starts.
  struct Position {
    size_t offset = 0;
    int64_t line = 1;
  };

  CsvReader(std::string_view text, char separator, Position start)
      : text_(text), separator_(separator), next_(start) {}

  // False at the end. Fails for a quote that is not closed, or is followed by more text.
  absl::StatusOr<bool> Next();

  // Goes on at the line after the start of a record that failed.
  void SkipFault();

  // Of the last record. The fields last until the next call of Next.
  const std::vector<std::string_view>& fields() const { return fields_; }
  Position start() const { return start_; }
  Position end() const { return next_; }

 private:
  bool AtLineEnd() const;
  void TakeLineEnd();
  void SkipPadding();
  absl::StatusOr<std::string_view> TakeQuoted();
  std::string_view TakeBare();

  std::string_view text_;
  char separator_;
  Position start_;
  Position next_;
  std::vector<std::string_view> fields_;
  std::deque<std::string> unescaped_;
};

struct CsvLayout {
  // Judges by the first 200 records. `known_name`, if not empty, is that of some column.
  static absl::StatusOr<CsvLayout> Find(std::string_view text, std::string_view known_name);

  char separator = ',';
  // One for each column, and all empty if there is no header.
  std::vector<std::string> names;
  bool has_header = true;
  CsvReader::Position rows;
};

}  // namespace muster::internal
