// A table that is one of several, whose labels and encoding are chosen for all of them together.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/data/support/table.h"

namespace muster::internal {

// As ParseTable, but every column is among the features, and there is at least one. The options
// must name no label column and no client column.
absl::StatusOr<DataTable> ParseUnlabelledTable(std::string bytes, const TableOptions& options);

// Why one of its columns cannot be used: it holds identifiers, dates or free text, or spellings
// that are ambiguous. The reason may quote the file. One text throughout is no reason, as another
// table may have other texts.
std::optional<std::string> ReasonToLeaveOut(const DataTable& table, const DataColumn& column);

// The column that is called label, target, class or y. Fails if several are.
absl::StatusOr<std::optional<size_t>> FindUsualLabel(std::span<const std::string> names);

// Equal for spellings of a category that differ only in case, spacing, a final period or the
// notation of a number.
std::string CategoryKey(std::string_view text);

// Whether a category sorts before another: numbers by their values, and then the other texts.
bool CategoryPrecedes(std::string_view first, std::string_view second);

// A number as the name of a category. A whole one has no decimal point, and NaN is the empty text.
std::string SpellingOf(double number);

}  // namespace muster::internal
