#include "muster/data/table_options.h"

#include "muster/base/status.h"

namespace muster {

absl::Status TableOptions::SetMissing(std::string_view word) {
  if (word == "error") {
    missing = Missing::kError;
  } else if (word == "drop") {
    missing = Missing::kDrop;
  } else if (word == "fill") {
    missing = Missing::kFill;
  } else {
    return InvalidArgument("--missing must be error, drop or fill, not ", Quote(word));
  }
  return absl::OkStatus();
}

absl::Status TableOptions::SetLastRow(std::string_view word) {
  if (word != "keep" && word != "drop") {
    return InvalidArgument("--last-row must be keep or drop, not ", Quote(word));
  }
  last_row = word == "keep" ? LastRow::kKeep : LastRow::kDrop;
  return absl::OkStatus();
}

absl::Status TableOptions::SetDecimalMark(std::string_view word) {
  if (word == "point" || word == ".") {
    decimal_mark = '.';
  } else if (word == "comma" || word == ",") {
    decimal_mark = ',';
  } else {
    return InvalidArgument("--decimal-mark must be point or comma, not ", Quote(word));
  }
  return absl::OkStatus();
}

}  // namespace muster
