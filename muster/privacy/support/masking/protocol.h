// What the sites and the coordinator of a secure sum have in common: the messages, and the rules
// that both sides must apply alike.
//
// The protocol is that of Bonawitz et al., "Practical Secure Aggregation for Privacy-Preserving
// Machine Learning" (2017), on the complete graph, in its variant for an active adversary.
// docs/reference/secure-aggregation.md goes through its stages.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/privacy/secure_random.h"
#include "muster/privacy/support/masking/encoding.h"
#include "muster/privacy/support/masking/shamir.h"

namespace muster::internal {

// From the sum of two, either site could work out the other's term.
inline constexpr int kLeastMaskingSites = 3;
inline constexpr int kMostMaskingSites = kMostShares;

// A site's first message. Its keys are new for each sum.
struct Advertisement {
  std::string name;
  std::string subject;     // Stands for the computation and its arguments.
  std::string cipher_key;  // For encrypting shares to this site.
  std::string mask_key;    // For agreeing on a mask with this site.
  int threshold = 0;       // The least that this site accepts.
  std::string signature;   // Of all those.
};

// The advertisements, in the order of their names. From then on a site is known by its position.
using MaskingRoster = std::vector<Advertisement>;
using SiteSet = std::set<int>;
template <typename T>
using BySite = std::map<int, T>;

// A site's last message.
struct Unmasking {
  // For a site that is in the sum, a share of the seed of its own mask. For one that dropped out
  // before it sent its input, a share of its secret mask key.
  BySite<SecretShare> shares;
  Exponents exponents;
};

template <typename T>
SiteSet SitesIn(const BySite<T>& messages) {
  SiteSet sites;
  for (const auto& [site, message] : messages) sites.insert(site);
  return sites;
}

// How many shares give a secret: above half of the roster, and at least what any site demands.
int ThresholdOf(const MaskingRoster& roster);

// How many sites must be in the sum.
int LeastTermsOf(const MaskingRoster& roster);

// What a site signs.
std::string StatementOf(const Advertisement& site);

// Stands for the roster and the sites that exchanged shares. Masks depend on it, so they cancel
// only among sites that were shown the same.
std::string ViewOf(const MaskingRoster& roster, const SiteSet& sharers);

// Includes the mask between `site`, whose secret mask key is given, and `peer`, as `site` does: the
// earlier of the two in the roster adds it, and the later subtracts it.
absl::Status IncludePairwiseMask(const SecretKey& secret, int site, int peer,
                                 const MaskingRoster& roster, std::string_view view, Masks& masks);

}  // namespace muster::internal
