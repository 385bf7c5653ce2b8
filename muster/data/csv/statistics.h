// What the cells of a CSV file's columns hold, as counted before any is converted.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace muster::internal {

// The cells of one kind in a column.
struct Occurrences {
  void Add(int64_t at, std::string_view cell);

  int64_t count = 0;
  int64_t line = 0;  // Of the first.
  std::string first;
};

struct NumberStatistics {
  // False if the cell is no number.
  bool Add(int64_t line, std::string_view cell);

  int64_t count = 0;
  // Numbers that only a decimal point explains, only a decimal comma, and either, as "1,234".
  Occurrences points;
  Occurrences commas;
  Occurrences either;
  // Whether some number of 100 or more has no mark.
  bool has_plain_hundreds = false;

  // Numbers other than 0 that have no currency or percent sign, that have the column's first such
  // sign, and that have another.
  Occurrences without_symbol;
  Occurrences with_symbol;
  Occurrences with_other_symbol;

  // The decimal mark is not known yet, so these are kept for a point and for a comma.
  struct Sum {
    double total = 0;
    double largest = 0;  // In magnitude.
  };
  std::array<Sum, 2> sums;
};

class ColumnStatistics {
 public:
  void Add(int64_t line, std::string_view cell);

  bool empty() const { return filled_ == 0; }

  // Whether the column is meant as numbers, even if some of its cells are not.
  bool HoldsNumbers() const;

  // The unit, if every value is a number with the same one. Otherwise empty.
  std::string_view unit() const;

  // The cell without that unit.
  std::string_view WithoutUnit(std::string_view cell) const;

  const NumberStatistics& numbers() const { return unit().empty() ? numbers_ : quantities_; }

 private:
  int64_t filled_ = 0;
  int64_t words_ = 0;  // The cells that are neither numbers nor missing.
  NumberStatistics numbers_;
  NumberStatistics quantities_;  // Of the first words, for as long as they all have `unit_`.
  std::string unit_;
};

enum class LastRowKind : uint8_t { kData, kTotals, kDoubtful };

// Compares a table's last row with the sums of the `rows_above` it, which `columns` have counted.
LastRowKind ClassifyLastRow(std::span<const std::string_view> cells,
                            std::span<const ColumnStatistics> columns, int64_t rows_above,
                            size_t label_column);

}  // namespace muster::internal
