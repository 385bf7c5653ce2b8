#pragma once

#include <string>
#include <vector>

#include "muster/sites/site_data.h"
#include "muster/tools/flags/population_flags.h"

namespace muster::internal {

// --data and the flags that say how a site's own file is written.
class SiteDataFlags {
 public:
  std::vector<Flag> Flags();

  // Fails without --data.
  absl::StatusOr<SiteDataOptions> Get() const;

 private:
  std::string path_;
  std::string test_path_;
  PopulationFlags reading_;
};

}  // namespace muster::internal
