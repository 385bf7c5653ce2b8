#include "muster/sites/secure/secure_sum.h"

#include <map>
#include <utility>

#include "muster/base/status.h"
#include "muster/privacy/support/masking/masking_coordinator.h"
#include "muster/sites/secure/messages.h"

namespace muster::internal {
namespace {

// A cohort whose sites go by their positions in a roster.
class NumberedSites {
 public:
  NumberedSites(SiteCohort& sites, const MaskingRoster& roster) : sites_(sites) {
    std::map<std::string_view, size_t> by_name;
    for (size_t site = 0; site < sites.size(); ++site) by_name[sites.name(site)] = site;
    for (const Advertisement& site : roster) {
      positions_[by_name[site.name]] = members_.size();
      members_.push_back(by_name[site.name]);
    }
  }

  size_t member(int position) const { return members_[position]; }

  // Sends `body(position)` to each site that is still there. One whose answer is no Answer is left
  // out.
  template <typename Answer>
  absl::StatusOr<BySite<Answer>> Ask(std::string_view kind, int least,
                                     absl::FunctionRef<Value(int position)> body) {
    const auto request = [&](size_t site) {
      return SiteRequest{std::string(kind), body(positions_.at(site))};
    };
    absl::StatusOr<SiteCohort::Answers> answers = sites_.Ask(request, {.least = least});
    if (!answers.ok()) return Annotate(answers.status(), kind);
    BySite<Answer> decoded;
    for (const auto& [site, position] : positions_) {
      if (!(*answers)[site]) continue;
      absl::StatusOr<Answer> answer = DecodeMessage<Answer>(*std::move((*answers)[site]));
      if (answer.ok()) {
        decoded[position] = *std::move(answer);
      } else {
        MUSTER_RETURN_IF_ERROR(sites_.LeaveOut(site, std::string(answer.status().message())));
      }
    }
    return decoded;
  }

 private:
  SiteCohort& sites_;
  std::vector<size_t> members_;      // By position in the roster.
  std::map<size_t, int> positions_;  // By number in the cohort.
};

}  // namespace

absl::StatusOr<std::set<size_t>> RunSecureSum(const MaskedSinks& masked,
                                              std::vector<Advertisement> keys, SiteCohort& sites,
                                              std::vector<SinkResult>& results) {
  MUSTER_ASSIGN_OR_RETURN(SumEncoding encoding, masked.Encoding());
  MUSTER_ASSIGN_OR_RETURN(MaskingCoordinator sum,
                          MaskingCoordinator::Start(std::move(encoding), std::move(keys)));
  NumberedSites cohort(sites, sum.roster());
  const int least_terms = LeastTermsOf(sum.roster());
  const int threshold = ThresholdOf(sum.roster());

  const auto roster = [&](int /*site*/) { return EncodeMessage(sum.roster()); };
  MUSTER_ASSIGN_OR_RETURN(auto sent, cohort.Ask<Texts>(kShareKeysRequest, least_terms, roster));
  MUSTER_ASSIGN_OR_RETURN(const auto routed, sum.RouteShares(std::move(sent)));

  const auto shares = [&](int site) { return EncodeMessage(routed.at(site)); };
  MUSTER_ASSIGN_OR_RETURN(auto terms, cohort.Ask<Integers>(kMaskRequest, least_terms, shares));
  for (auto& [site, term] : terms) {
    MUSTER_RETURN_IF_ERROR(sum.AddMasked(site, std::exchange(term, {})));
  }
  MUSTER_ASSIGN_OR_RETURN(const SiteSet survivors, sum.Survivors());
  std::set<size_t> summed;
  for (const int site : survivors) summed.insert(cohort.member(site));
  for (const size_t site : summed) sites.NoteContribution(site);

  const auto list = [&](int /*site*/) { return EncodeMessage(survivors); };
  MUSTER_ASSIGN_OR_RETURN(const Texts signatures,
                          cohort.Ask<std::string>(kSignRequest, threshold, list));
  MUSTER_RETURN_IF_ERROR(sum.CheckSignatures(signatures));

  const auto proof = [&](int /*site*/) { return EncodeMessage(signatures); };
  MUSTER_ASSIGN_OR_RETURN(const auto unmaskings,
                          cohort.Ask<Unmasking>(kUnmaskRequest, threshold, proof));
  MUSTER_ASSIGN_OR_RETURN(auto sums, std::move(sum).Unmask(unmaskings));
  masked.SetResults(std::move(sums), results);
  return summed;
}

}  // namespace muster::internal
