// What a pass asks of a site, found without running it or looking at a row.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/executors/support/passes/pass.h"
#include "muster/sites/policy/allowed_code.h"
#include "muster/sites/site_data.h"

namespace muster::internal {

struct PassReview {
  struct Reference {
    Computation data;
    SiteDataUse use;
  };

  bool reads_rows() const;
  bool reads_statistics() const;

  // What an approval is for. It covers all of the pass but the values of the two lists of numbers
  // below, the random keys and the client's number.
  std::string digest;

  // Whether the pass only hands over statistics that the site computes itself. The digest then
  // covers just their subject, so one approval serves all the passes that ask for that.
  bool only_statistics = false;

  std::vector<Reference> references;  // Each once.

  // The numbers that the driver gives as members: those for all sites, which the sites of a secure
  // sum compare, and those for this site alone.
  std::vector<Tensor> shared_numbers;
  std::vector<Tensor> own_numbers;

  OpCounts ops;  // All but the additions of plain sums.
};

// Fails, with the reason, for a pass that no policy allows. The pass is well formed and is for one
// client. `secure` says whether its sums are to be masked.
absl::StatusOr<PassReview> ReviewPass(const Pass& pass, bool secure, const SiteData& data);

}  // namespace muster::internal
