#include "muster/privacy/support/masking/protocol.h"

#include <algorithm>

#include "muster/base/status.h"
#include "muster/privacy/support/masking/primitives.h"

namespace muster::internal {

int ThresholdOf(const MaskingRoster& roster) {
  int threshold = roster.size() / 2 + 1;
  for (const Advertisement& site : roster) threshold = std::max(threshold, site.threshold);
  return threshold;
}

int LeastTermsOf(const MaskingRoster& roster) {
  return std::max(ThresholdOf(roster), kLeastMaskingSites);
}

std::string StatementOf(const Advertisement& site) {
  Transcript statement("advertisement");
  statement.Add(site.name).Add(site.subject).Add(site.cipher_key).Add(site.mask_key);
  return statement.Add(site.threshold).Finish();
}

std::string ViewOf(const MaskingRoster& roster, const SiteSet& sharers) {
  Transcript view("view");
  view.Add(std::ssize(roster));
  for (const Advertisement& site : roster) view.Add(StatementOf(site));
  for (const int site : sharers) view.Add(site);
  return view.Finish();
}

absl::Status IncludePairwiseMask(const SecretKey& secret, int site, int peer,
                                 const MaskingRoster& roster, std::string_view view, Masks& masks) {
  MUSTER_ASSIGN_OR_RETURN(const SecretKey seed, AgreeOnKey(secret, roster[peer].mask_key,
                                                           Transcript("mask").Add(view).Finish()));
  return masks.Include(seed, site < peer ? Masks::Sign::kPlus : Masks::Sign::kMinus);
}

}  // namespace muster::internal
