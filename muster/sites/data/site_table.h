// A site's file in memory, as columns. A folder of images has the columns "pixels" and "label".
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "muster/data/support/image_folder.h"
#include "muster/data/support/table.h"
#include "muster/sites/site_data.h"

namespace muster::internal {

inline constexpr const char* kPixelsColumn = "pixels";

// Sums of the squares of such numbers fit in Moments.
inline constexpr double kLargestSiteNumber = 1e27;

struct SiteTable {
  int64_t rows() const { return columns.front().values.dim(0); }

  // By its name, in any letter case. Fails with INVALID_ARGUMENT.
  absl::StatusOr<const DataColumn*> Find(const std::string& name) const;

  std::vector<DataColumn> columns;   // Only those that the site offers; at least one.
  std::optional<ImageFiles> images;  // To read them again at another size.
};

struct SiteTables {
  SiteTable train;
  std::optional<SiteTable> test;  // If the site has a test set of its own. It has the same columns.
  SiteDescription description;
};

// As SiteData::Read describes.
absl::StatusOr<SiteTables> ReadSiteTables(const SiteDataOptions& options);

// The pixels of a folder's images as [row,height,width,channel], with the last three as given.
absl::StatusOr<Tensor> ReadPixels(ImageFiles images, const ImageOptions& options);

// The place of the column's first missing value among all its values.
std::optional<int64_t> FindMissingValue(const DataColumn& column);

// A column of texts as it is, or one of single numbers with each number as a category.
DataColumn AsCategories(const DataColumn& column);

// For each of a site's own categories, its position among the agreed ones, or
// DataColumn::kNoCategory. The same spelling comes first, and then one with the same CategoryKey.
std::vector<int32_t> MatchCategories(std::span<const std::string> own,
                                     std::span<const std::string> agreed);

}  // namespace muster::internal
