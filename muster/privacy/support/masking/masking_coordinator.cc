#include "muster/privacy/support/masking/masking_coordinator.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"

namespace muster::internal {

MaskingCoordinator::MaskingCoordinator(SumEncoding encoding, MaskingRoster roster)
    : encoding_(std::move(encoding)), roster_(std::move(roster)) {}

absl::StatusOr<MaskingCoordinator> MaskingCoordinator::Start(
    SumEncoding encoding, std::vector<Advertisement> advertisements) {
  const size_t sites = advertisements.size();
  if (sites > kMostMaskingSites) {
    return InvalidArgument("a secure sum has at most ", kMostMaskingSites, " sites, not ", sites);
  }
  std::ranges::sort(advertisements, {}, &Advertisement::name);
  MaskingCoordinator coordinator(std::move(encoding), std::move(advertisements));
  MUSTER_RETURN_IF_ERROR(
      coordinator.CheckEnough(sites, LeastTermsOf(coordinator.roster_), "sent keys"));
  MUSTER_ASSIGN_OR_RETURN(coordinator.sum_, coordinator.encoding_.Zeros());
  return coordinator;
}

absl::Status MaskingCoordinator::CheckEnough(size_t sites, int least, std::string_view did) const {
  if (std::cmp_greater_equal(sites, least)) return absl::OkStatus();
  return Error(absl::StatusCode::kUnavailable, "this secure sum needs ", least, " sites, but only ",
               sites, " ", did, "; it has revealed no sum");
}

absl::Status MaskingCoordinator::BrokeProtocol(int site) const {
  return InvalidArgument("the site ", Quote(roster_[site].name),
                         " broke the protocol of a secure sum");
}

absl::StatusOr<BySite<BySite<std::string>>> MaskingCoordinator::RouteShares(
    BySite<BySite<std::string>> sent) {
  sharers_ = SitesIn(sent);
  MUSTER_RETURN_IF_ERROR(CheckEnough(sharers_.size(), LeastTermsOf(roster_), "sent shares"));
  BySite<BySite<std::string>> received;
  for (auto& [sender, messages] : sent) {
    for (const int recipient : sharers_) {
      if (recipient == sender) continue;
      if (!messages.contains(recipient)) return BrokeProtocol(sender);
      received[recipient][sender] = std::move(messages[recipient]);
    }
  }
  return received;
}

absl::Status MaskingCoordinator::AddMasked(int site, const Integers& masked) {
  const bool is_due = sharers_.contains(site) && !survivors_.contains(site);
  if (!is_due || !encoding_.Add(masked, sum_)) return BrokeProtocol(site);
  survivors_.insert(site);
  return absl::OkStatus();
}

absl::StatusOr<SiteSet> MaskingCoordinator::Survivors() const {
  MUSTER_RETURN_IF_ERROR(CheckEnough(survivors_.size(), LeastTermsOf(roster_), "sent their terms"));
  return survivors_;
}

absl::Status MaskingCoordinator::CheckSignatures(const BySite<std::string>& signatures) const {
  return CheckEnough(signatures.size(), ThresholdOf(roster_), "signed the list");
}

absl::StatusOr<std::vector<absl::StatusOr<Tensor>>> MaskingCoordinator::Unmask(
    const BySite<Unmasking>& answers) && {
  MUSTER_RETURN_IF_ERROR(CheckEnough(answers.size(), ThresholdOf(roster_), "helped to unmask"));
  const Scale scale = {answers.begin()->second.exponents, static_cast<int>(sharers_.size())};
  BySite<BySite<SecretShare>> shares;  // By the secret's owner, and then by the share's holder.
  for (const auto& [holder, answer] : answers) {
    if (SitesIn(answer.shares) != sharers_ || answer.exponents != scale.exponents) {
      return BrokeProtocol(holder);
    }
    for (const auto& [owner, share] : answer.shares) shares[owner][holder] = share;
  }

  Masks masks;
  const std::string view = ViewOf(roster_, sharers_);
  for (const int owner : sharers_) {
    const SecretKey secret = RecoverSecret(shares[owner]);
    if (survivors_.contains(owner)) {
      MUSTER_RETURN_IF_ERROR(masks.Include(secret, Masks::Sign::kMinus));
      continue;
    }
    // The survivors' masks with a site that dropped out cancel once its side of each is applied.
    for (const int peer : survivors_) {
      MUSTER_RETURN_IF_ERROR(IncludePairwiseMask(secret, owner, peer, roster_, view, masks));
    }
  }
  return encoding_.Decode(std::move(sum_), scale, survivors_.size(), masks);
}

}  // namespace muster::internal
