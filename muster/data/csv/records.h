// The records of a CSV text, and where its table lies among them.
#pragma once

#include <csv.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/data/table_options.h"

namespace muster::internal {

// Splits text with libcsv. It takes any line end, drops the spaces around a field, and passes over
// records that hold nothing. It borrows the text.
class CsvReader {
 public:
  // Where a line starts.
  struct Position {
    Position NextLine(std::string_view text) const;

    size_t offset = 0;
    int64_t line = 1;
  };

  CsvReader(std::string_view text, char separator, Position start);
  CsvReader(const CsvReader&) = delete;
  CsvReader& operator=(const CsvReader&) = delete;
  ~CsvReader();

  // False at the end. Fails for a quote that is not closed, or is followed by more text.
  absl::StatusOr<bool> Next();

  // Goes on at the line after the start of a record that failed.
  void SkipFault();

  // Of the last record. The fields last until the next call of Next.
  const std::vector<std::string_view>& fields() const { return fields_; }
  Position start() const { return start_; }
  Position end() const { return next_; }

 private:
  void StartParser();
  absl::Status ReadRecord();
  absl::Status Parse(std::string_view text);
  void AddField(const char* data, size_t size);
  absl::Status Fault(std::string_view cause) const;

  std::string_view text_;
  char separator_;
  Position start_;
  Position next_;
  csv_parser parser_{};
  std::string content_;  // The record's fields, end to end.
  std::vector<size_t> field_ends_;
  std::vector<std::string_view> fields_;
};

struct CsvLayout {
  // Judges by the first 200 records. Fails if they leave in doubt which row is the header.
  static absl::StatusOr<CsvLayout> Find(std::string_view text, const TableOptions& options,
                                        bool has_labels);

  char separator = ',';
  // One for each column, and all empty if there is no header.
  std::vector<std::string> names;
  bool has_header = true;
  CsvReader::Position rows;
  // The line of the last record that was taken for a title, or 0.
  int64_t title_end = 0;
};

}  // namespace muster::internal
