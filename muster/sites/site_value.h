// A site's data as one plain value, for computations of your own.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "muster/sites/site_data.h"

namespace muster {

// Stands for all of a site's data in an argument. The client whose member has it runs at that site.
Value SiteReference(std::string_view site, std::optional<Type> type = std::nullopt);

// Data that is in memory. It resolves only the references of SiteReference, and its description has
// the value's type in place of columns. The site's policy relies on `rows`. Fails with
// INVALID_ARGUMENT for a value that has no type or has a placement.
absl::StatusOr<std::shared_ptr<const SiteData>> MakeSiteData(Value value, int64_t rows);

}  // namespace muster
