// A pass in plain words, for the owner who must decide on it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "muster/sites/policy/enforcer.h"
#include "muster/sites/policy/pass_review.h"

namespace muster::internal {

// ApprovalRequest::description. `site_rows` is how many rows the site has in all.
std::vector<std::string> DescribePass(const PassReview& review, const Admission& admission,
                                      const SitePolicy& policy, int64_t site_rows);

}  // namespace muster::internal
