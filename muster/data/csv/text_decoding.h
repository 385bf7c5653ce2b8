// From a file's bytes to text.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster::internal {

// The text as UTF-8, without a byte-order mark. `encoding` is any name that ICU knows. Fails with
// INVALID_ARGUMENT, naming the line, at the first byte that the encoding does not allow.
absl::StatusOr<std::string> DecodeText(std::string_view bytes, const std::string& encoding);

}  // namespace muster::internal
