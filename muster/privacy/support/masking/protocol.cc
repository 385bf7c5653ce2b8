#include "muster/privacy/support/masking/protocol.h"

#include <algorithm>

#include "muster/base/status.h"
#include "muster/privacy/support/masking/primitives.h"

namespace muster::internal {
namespace {

template <typename NextWord>
void AddWithCarry(NextWord next, uint64_t carry, std::span<uint64_t> sum) {
  for (uint64_t& word : sum) {
    const bool first_overflows = __builtin_add_overflow(word, next(), &word);
    carry = first_overflows | __builtin_add_overflow(word, carry, &word);
  }
}

}  // namespace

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

void AddInteger(std::span<const uint64_t> term, std::span<uint64_t> sum) {
  AddWithCarry([next = term.begin()]() mutable { return *next++; }, 0, sum);
}

absl::Status ApplyMask(const SecretKey& seed, MaskSign sign, std::span<uint64_t> words) {
  MUSTER_ASSIGN_OR_RETURN(SecureRandom mask, SecureRandom::Open(seed, 0));
  // To subtract a number is to add its complement and one.
  const bool subtracts = sign == MaskSign::kSubtract;
  const uint64_t complement = subtracts ? ~uint64_t{0} : 0;
  AddWithCarry([&] { return mask.Bits() ^ complement; }, subtracts ? 1 : 0, words);
  return absl::OkStatus();
}

absl::Status ApplyPairwiseMask(const SecretKey& secret, int site, int peer,
                               const MaskingRoster& roster, std::string_view view,
                               std::span<uint64_t> words) {
  MUSTER_ASSIGN_OR_RETURN(const SecretKey seed, AgreeOnKey(secret, roster[peer].mask_key,
                                                           Transcript("mask").Add(view).Finish()));
  return ApplyMask(seed, site < peer ? MaskSign::kAdd : MaskSign::kSubtract, words);
}

}  // namespace muster::internal
