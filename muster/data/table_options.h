// What a user may say about a table's file. Plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace muster {

// How to read a CSV or an .npz file. A column is named in any letter case, or in a CSV file by its
// number from 1. The columns of an .npz file are its arrays.
struct TableOptions {
  enum class Missing : uint8_t {
    kError,
    kDrop,  // The row is left out.
    kFill,  // A number becomes its column's mean. A row without a label or a client is left out.
  };

  enum class LastRow : uint8_t { kKeep, kDrop };

  enum class Labels : uint8_t {
    kClasses,    // They are numbered from 0, in sorted order.
    kNumbers,    // For a regression. They are standardised if the features are.
    kAsWritten,  // Numbers stay as they are, and texts are classes.
  };

  // From the words that the flags take: "error", "drop" or "fill"; "keep" or "drop"; and "point" or
  // "comma".
  absl::Status SetMissing(std::string_view word);
  absl::Status SetLastRow(std::string_view word);
  absl::Status SetDecimalMark(std::string_view word);

  // If empty: the one called label, target, class or y, or else the last.
  std::string label_column;
  // If not empty, each of its values is a client.
  std::string client_column;
  std::vector<std::string> ignore_columns;
  // Columns whose values are names, even if they look like numbers or are nearly all different.
  std::vector<std::string> category_columns;
  // Features that are numbers, even if they look like identifiers.
  std::vector<std::string> number_columns;

  // The share of rows that is held out for testing. By default 0.2, or an .npz file's test arrays.
  std::optional<double> test_share;
  Missing missing = Missing::kError;
  // '.' or ','. By default the file must show which.
  std::optional<char> decimal_mark;
  // Whether values such as "a" and "A", or "7" and "7.0", differ.
  bool match_case = false;
  // Whether client ids such as "a" and "A", or codes such as "7" and "7.0", are one. Without this
  // or `match_case`, a file that has such a pair is refused.
  bool merge_spellings = false;
  // Texts such as "NA" that are values in a column of texts, and not missing.
  std::vector<std::string> not_missing;

  // Of a CSV file: any name that ICU knows, such as "windows-1252". By default UTF-8.
  std::optional<std::string> encoding;
  // The line of a CSV file's header, or 0 if all its rows are data. By default the file must show
  // it.
  std::optional<int64_t> header_row;
  // By default a CSV file's last row is left out if it holds the totals of the others.
  std::optional<LastRow> last_row;

  Labels labels = Labels::kClasses;
  // Whether numbers are shifted and scaled to a mean of 0 and a variance of about 1. By default
  // they are, unless they are read for a model that states its own batch type.
  std::optional<bool> standardize;

  friend bool operator==(const TableOptions&, const TableOptions&) = default;
};

}  // namespace muster
