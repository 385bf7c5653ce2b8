// The small files of a site's state: each a saved tuple, whose first element is its version.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/values/value.h"

namespace muster::internal {

// Nothing if there is no such file. Fails, naming it, if it cannot be read, is damaged, is of a
// later version, or does not have the type.
absl::StatusOr<std::optional<Value>> LoadStoredValue(const std::filesystem::path& path,
                                                     int64_t version, std::string_view type);

}  // namespace muster::internal
