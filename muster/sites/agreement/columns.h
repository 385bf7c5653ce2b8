// The columns that the sites of a federation share.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/sites/coordinator.h"

namespace muster::internal {

struct NamedSite {
  std::string name;
  SiteDescription data;
};

// Waits for the federation. A site that has never joined is left out, with a warning. Fails, naming
// the site, if one has no table of columns.
absl::StatusOr<std::vector<NamedSite>> WaitForTables(Coordinator& coordinator,
                                                     const CancelToken& cancel);

struct SharedColumn {
  bool is_text() const { return dtype == DType::kString; }
  bool is_folder_of_images() const;
  int64_t width() const { return *row.ElementCount(); }

  // As in "age", or "x[3]" if a row has several numbers. Images have one name for all of them.
  std::string NameAt(int64_t position) const;

  std::string name;
  DType dtype;  // Texts for a category column, and float64 if the sites' numbers differ in type.
  Shape row;    // For a folder of images, the commonest size with the most channels.
};

struct SharedColumns {
  // By its name, in any letter case. Null if there is none.
  const SharedColumn* Find(const std::string& name) const;
  // The same, with an error that mentions the flag.
  absl::StatusOr<const SharedColumn*> FindFor(const std::string& name, std::string_view flag) const;

  // In the order that most sites have. Among orders that tie, the first site's wins.
  std::vector<SharedColumn> columns;
  bool most_share_order = false;      // Whether over half of the sites have that order.
  bool all_share_last = false;        // Whether all have the same last column.
  std::vector<std::string> withheld;  // Those that some site does not offer.
};

// Matches the sites' columns by name, without those that the options ignore. Fails with
// INVALID_ARGUMENT, naming the site and the column, if one is absent or is of another kind.
absl::StatusOr<SharedColumns> MatchColumns(std::span<const NamedSite> sites,
                                           const TableOptions& options);

}  // namespace muster::internal
