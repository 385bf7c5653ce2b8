// The coordinator's part in one secure sum. It does no I/O.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/privacy/support/masking/protocol.h"

namespace muster::internal {

// Call the stages in the order below, each with the answers of the sites that are still there. A
// stage fails with UNAVAILABLE if too few are left, and with INVALID_ARGUMENT, naming the site, if
// an answer breaks the protocol. Use it on one thread at a time.
class MaskingCoordinator {
 public:
  static absl::StatusOr<MaskingCoordinator> Start(SumEncoding encoding,
                                                  std::vector<Advertisement> advertisements);

  // For MaskingSite::ShareKeys.
  const MaskingRoster& roster() const { return roster_; }

  // From each sender's messages by recipient, to what each recipient's MaskTerms takes.
  absl::StatusOr<BySite<BySite<std::string>>> RouteShares(BySite<BySite<std::string>> sent);

  // Adds a site's masked terms to the sum. It keeps nothing else of them.
  absl::Status AddMasked(int site, const Integers& masked);

  // The sites that have been added, for MaskingSite::SignSurvivors.
  absl::StatusOr<SiteSet> Survivors() const;

  // Whether these are enough for MaskingSite::Unmask.
  absl::Status CheckSignatures(const BySite<std::string>& signatures) const;

  // The sums over the survivors, as SumEncoding::Decode gives them.
  absl::StatusOr<std::vector<absl::StatusOr<Tensor>>> Unmask(const BySite<Unmasking>& answers) &&;

 private:
  MaskingCoordinator(SumEncoding encoding, MaskingRoster roster);

  absl::Status CheckEnough(size_t sites, int least, std::string_view did) const;
  absl::Status BrokeProtocol(int site) const;

  SumEncoding encoding_;
  MaskingRoster roster_;
  SiteSet sharers_;
  SiteSet survivors_;
  Integers sum_;
};

}  // namespace muster::internal
