// The sites of one pass, as the coordinator talks to them.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "muster/sites/link/requests.h"

namespace muster::internal {

// Site i runs the client at offset i of the pass. A site that is left out stays out for the rest of
// the pass, and is reported so. It is used on one thread, which may block.
class SiteCohort {
 public:
  struct AskOptions {
    // The fewest answers that will do. The coordinator's `min_sites` counts if it is larger.
    int least = 1;

    // Whether a site that loses its connection after the request was sent gets it again when it
    // comes back. If not, it is left out at once.
    bool repeatable = false;
  };

  // Nothing for each site that is left out.
  using Answers = std::vector<std::optional<Value>>;

  virtual ~SiteCohort() = default;

  virtual size_t size() const = 0;
  virtual const std::string& name(size_t site) const = 0;

  // Sends `request(site)` to each site that is not left out, and waits for the answers. It leaves
  // out those that are late or lost. An answer holds only tensors and tuples; check the rest. Fails
  // with a site's own error, which then names it; with UNAVAILABLE if too few sites answer; or with
  // the status of the pass's cancellation.
  virtual absl::StatusOr<Answers> Ask(absl::FunctionRef<SiteRequest(size_t site)> request,
                                      const AskOptions& options) = 0;

  // For a site whose answer makes no sense. Fails with UNAVAILABLE below `min_sites`.
  virtual absl::Status LeaveOut(size_t site, std::string reason) = 0;

  // From now on the site is reported as having taken part, even if it is left out of later
  // requests, because its result is in the sum.
  virtual void NoteContribution(size_t site) = 0;
};

}  // namespace muster::internal
