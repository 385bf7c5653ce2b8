#include "muster/tools/flags/site_data_flags.h"

#include <algorithm>
#include <array>

#include "muster/base/status.h"

namespace muster::internal {

std::vector<Flag> SiteDataFlags::Flags() {
  // These must be the same at all sites, so the driver chooses them.
  constexpr auto kOfDriver =
      std::to_array<std::string_view>({"--test-share", "--regression", "--standardize",
                                       "--label-column", "--client-column", "--missing"});
  std::vector<Flag> reading = reading_.ForReading();
  std::erase_if(reading,
                [&](const Flag& flag) { return std::ranges::count(kOfDriver, flag.name); });
  const std::vector<Flag> files = {
      {"--data", &path_, "The site's CSV file, .npz file or folder of images"},
      {"--test-data", &test_path_,
       "Another such file to test on, in place of a share of the rows"}};
  return Joined({files, reading});
}

absl::StatusOr<SiteDataOptions> SiteDataFlags::Get() const {
  if (path_.empty()) return InvalidArgument("a site needs --data");
  MUSTER_ASSIGN_OR_RETURN(const Population reading, reading_.Get());
  return SiteDataOptions{path_, test_path_, reading.table, reading.images};
}

}  // namespace muster::internal
