#include "muster/privacy/support/masking/masking_site.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "muster/base/status.h"
#include "muster/privacy/support/masking/primitives.h"

namespace muster::internal {
namespace {

template <typename... Pieces>
absl::Status Refusal(const Pieces&... pieces) {
  return Error(absl::StatusCode::kPermissionDenied, pieces...);
}

absl::Status CheckEnough(size_t sites, int least, std::string_view did) {
  if (std::cmp_greater_equal(sites, least)) return absl::OkStatus();
  return Refusal("this secure sum needs ", least, " sites, but only ", sites, " ", did);
}

}  // namespace

MaskingSite::MaskingSite(std::unique_ptr<const Peers> peers, SumEncoding encoding,
                         std::vector<Tensor> terms)
    : peers_(std::move(peers)), encoding_(std::move(encoding)), terms_(std::move(terms)) {}

absl::StatusOr<MaskingSite> MaskingSite::Start(std::unique_ptr<const Peers> peers,
                                               std::string subject, SumEncoding encoding,
                                               std::vector<Tensor> terms) {
  MaskingSite site(std::move(peers), std::move(encoding), std::move(terms));
  MUSTER_ASSIGN_OR_RETURN(site.exponents_, site.encoding_.Measure(site.terms_));
  for (SecretKey* const secret : {&site.cipher_secret_, &site.mask_secret_, &site.seed_}) {
    MUSTER_ASSIGN_OR_RETURN(*secret, SecretKey::Fresh());
  }
  Advertisement& own = site.advertisement_;
  own.name = site.peers_->own_name();
  own.subject = std::move(subject);
  MUSTER_ASSIGN_OR_RETURN(own.cipher_key, PublicKeyOf(site.cipher_secret_));
  MUSTER_ASSIGN_OR_RETURN(own.mask_key, PublicKeyOf(site.mask_secret_));
  // Above half of all pinned sites, and not only of those that the coordinator invites. So any two
  // sums are unmasked with the help of one same site, which can refuse the second.
  own.threshold = site.peers_->count() / 2 + 1;
  MUSTER_ASSIGN_OR_RETURN(own.signature, site.peers_->Sign(StatementOf(own)));
  return site;
}

absl::Status MaskingSite::Enter(Stage stage) {
  if (std::exchange(stage_, Stage::kOver) == stage) return absl::OkStatus();
  return Refusal("a stage of a secure sum was asked for twice, or out of its order");
}

absl::Status MaskingSite::CheckRoster(const MaskingRoster& roster) const {
  if (roster.size() > kMostMaskingSites) {
    return Refusal("a secure sum has at most ", kMostMaskingSites, " sites");
  }
  if (std::ranges::adjacent_find(roster, std::greater_equal(), &Advertisement::name) !=
      roster.end()) {
    return Refusal("the sites of a secure sum are out of order, or one is listed twice");
  }
  for (const Advertisement& site : roster) {
    if (!peers_->Accepts(site.name)) {
      return Refusal("the site ", Quote(site.name), " is not among this site's pinned peers");
    }
    if (!peers_->Verify(site.name, StatementOf(site), site.signature)) {
      return Refusal("the keys of the site ", Quote(site.name),
                     " lack its signature: they were changed on the way, or its pinned "
                     "certificate is out of date");
    }
    if (site.subject != advertisement_.subject) {
      return Refusal("the site ", Quote(site.name),
                     " was sent another computation or other arguments");
    }
  }
  const auto own = std::ranges::find(roster, advertisement_.name, &Advertisement::name);
  if (own == roster.end() || StatementOf(*own) != StatementOf(advertisement_)) {
    return Refusal("this site's own keys are not among those of the secure sum");
  }
  return CheckEnough(roster.size(), LeastTermsOf(roster), "sent keys");
}

// Each direction has a key of its own, since a key may encrypt only one message.
absl::StatusOr<SecretKey> MaskingSite::MessageKey(int sender, int recipient) const {
  const int peer = sender == position_ ? recipient : sender;
  return AgreeOnKey(cipher_secret_, roster_[peer].cipher_key,
                    Transcript("shares").Add(roster_view_).Add(sender).Add(recipient).Finish());
}

absl::StatusOr<BySite<std::string>> MaskingSite::ShareKeys(MaskingRoster roster) {
  MUSTER_RETURN_IF_ERROR(Enter(Stage::kShareKeys));
  MUSTER_RETURN_IF_ERROR(CheckRoster(roster));
  roster_ = std::move(roster);
  position_ =
      std::ranges::find(roster_, advertisement_.name, &Advertisement::name) - roster_.begin();
  roster_view_ = ViewOf(roster_, {});

  const int sites = roster_.size();
  const int threshold = ThresholdOf(roster_);
  MUSTER_ASSIGN_OR_RETURN(const auto of_mask_secret, SplitSecret(mask_secret_, sites, threshold));
  MUSTER_ASSIGN_OR_RETURN(const auto of_seed, SplitSecret(seed_, sites, threshold));
  held_[position_] = {of_mask_secret[position_], of_seed[position_]};

  // The exponents go with the shares, so the sites agree on a scale that the coordinator can
  // neither choose nor see.
  BySite<std::string> messages;
  for (int peer = 0; peer < sites; ++peer) {
    if (peer == position_) continue;
    const Shares shares = {of_mask_secret[peer], of_seed[peer]};
    std::string plaintext(reinterpret_cast<const char*>(&shares), sizeof(shares));
    plaintext.append(reinterpret_cast<const char*>(exponents_.data()),
                     std::span(exponents_).size_bytes());
    MUSTER_ASSIGN_OR_RETURN(const SecretKey key, MessageKey(position_, peer));
    MUSTER_ASSIGN_OR_RETURN(messages[peer], EncryptOnce(key, plaintext));
  }
  stage_ = Stage::kMask;
  return messages;
}

absl::Status MaskingSite::Receive(int sender, std::string_view message) {
  if (sender < 0 || sender >= std::ssize(roster_) || sender == position_) {
    return Refusal("a secure sum got shares from a site that is not in it");
  }
  MUSTER_ASSIGN_OR_RETURN(const SecretKey key, MessageKey(sender, position_));
  const absl::StatusOr<std::string> plaintext = Decrypt(key, message);
  if (!plaintext.ok() || plaintext->size() != sizeof(Shares) + std::span(exponents_).size_bytes()) {
    return Refusal("the shares from the site ", Quote(roster_[sender].name),
                   " were changed on the way, or it was shown other sites");
  }
  std::memcpy(&held_[sender], plaintext->data(), sizeof(Shares));
  const char* next = plaintext->data() + sizeof(Shares);
  for (int16_t& greatest : exponents_) {
    int16_t exponent = 0;
    std::memcpy(&exponent, next, sizeof(exponent));
    next += sizeof(exponent);
    greatest = std::max(greatest, exponent);
  }
  return absl::OkStatus();
}

absl::StatusOr<Integers> MaskingSite::MaskTerms(const BySite<std::string>& messages) {
  MUSTER_RETURN_IF_ERROR(Enter(Stage::kMask));
  for (const auto& [sender, message] : messages) MUSTER_RETURN_IF_ERROR(Receive(sender, message));
  MUSTER_RETURN_IF_ERROR(CheckEnough(held_.size(), LeastTermsOf(roster_), "sent shares"));

  Masks masks;
  MUSTER_RETURN_IF_ERROR(masks.Include(seed_, Masks::Sign::kPlus));
  const std::string view = ViewOf(roster_, SitesIn(held_));
  for (const auto& [peer, message] : messages) {
    MUSTER_RETURN_IF_ERROR(
        IncludePairwiseMask(mask_secret_, position_, peer, roster_, view, masks));
  }
  const Scale scale = {exponents_, static_cast<int>(held_.size())};
  MUSTER_ASSIGN_OR_RETURN(Integers masked,
                          encoding_.Encode(std::exchange(terms_, {}), scale, masks));
  stage_ = Stage::kSignSurvivors;
  return masked;
}

std::string MaskingSite::SurvivorsStatement() const {
  Transcript statement("survivors");
  statement.Add(ViewOf(roster_, SitesIn(held_)));
  for (const int site : survivors_) statement.Add(site);
  return statement.Finish();
}

absl::StatusOr<std::string> MaskingSite::SignSurvivors(SiteSet survivors) {
  MUSTER_RETURN_IF_ERROR(Enter(Stage::kSignSurvivors));
  if (!survivors.contains(position_) || !std::ranges::includes(SitesIn(held_), survivors)) {
    return Refusal("the sites in a secure sum must include this one, and must have sent it shares");
  }
  MUSTER_RETURN_IF_ERROR(CheckEnough(survivors.size(), LeastTermsOf(roster_), "sent their terms"));
  survivors_ = std::move(survivors);
  MUSTER_ASSIGN_OR_RETURN(std::string signature, peers_->Sign(SurvivorsStatement()));
  stage_ = Stage::kUnmask;
  return signature;
}

// A site signs one list, and the threshold is above half. So only one list can gather enough
// signatures, and all sites that answer give the same one of each site's two shares.
absl::StatusOr<Unmasking> MaskingSite::Unmask(const BySite<std::string>& signatures) {
  MUSTER_RETURN_IF_ERROR(Enter(Stage::kUnmask));
  const std::string statement = SurvivorsStatement();
  for (const auto& [site, signature] : signatures) {
    if (!survivors_.contains(site) || !peers_->Verify(roster_[site].name, statement, signature)) {
      return Refusal(
          "the sites were told different things about who dropped out of a secure sum, which "
          "could reveal both of a site's secrets");
    }
  }
  MUSTER_RETURN_IF_ERROR(CheckEnough(signatures.size(), ThresholdOf(roster_), "signed the list"));
  Unmasking unmasking{.exponents = exponents_};
  for (const auto& [site, shares] : held_) {
    unmasking.shares[site] = survivors_.contains(site) ? shares.seed : shares.mask_secret;
  }
  return unmasking;
}

std::vector<std::string> MaskingSite::SurvivorNames() const {
  std::vector<std::string> names;
  for (const int site : survivors_) names.push_back(roster_[site].name);
  return names;
}

}  // namespace muster::internal
