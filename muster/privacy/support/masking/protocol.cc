#include "muster/privacy/support/masking/protocol.h"

#include <algorithm>
#include <array>
#include <utility>

#include "muster/base/status.h"
#include "muster/privacy/support/masking/primitives.h"

namespace muster::internal {
namespace {

// Adds the term, with each word XORed with `flip`, and a carry. Gives the next carry.
uint64_t AddWithCarry(const uint64_t* term, uint64_t flip, uint64_t carry,
                      std::span<uint64_t> sum) {
#pragma GCC unroll 4
  for (uint64_t& word : sum) {
    const uint64_t addend = *term++ ^ flip;
    const uint64_t partial = word + addend;
    word = partial + carry;
    // A carry passes through only a word of all ones. That is so rare that the processor guesses
    // this branch, and need not wait for one word before it starts on the next.
    if (partial != ~uint64_t{0}) [[likely]] {
      carry = partial < addend;
    }
  }
  return carry;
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
  AddWithCarry(term.data(), 0, 0, sum);
}

absl::StatusOr<Mask> PairwiseMask(const SecretKey& secret, int site, int peer,
                                  const MaskingRoster& roster, std::string_view view) {
  MUSTER_ASSIGN_OR_RETURN(const SecretKey seed, AgreeOnKey(secret, roster[peer].mask_key,
                                                           Transcript("mask").Add(view).Finish()));
  return Mask{seed, /*negative=*/site > peer};
}

absl::Status AddMasks(const std::vector<Mask>& masks, std::span<uint64_t> words) {
  // The negative of a number is its complement plus one.
  struct Stream {
    SecureRandom random;
    uint64_t flip;
    uint64_t carry;
  };
  std::vector<Stream> streams;
  for (const Mask& mask : masks) {
    MUSTER_ASSIGN_OR_RETURN(SecureRandom random, SecureRandom::Open(mask.seed, 0));
    streams.push_back({std::move(random), mask.negative ? ~uint64_t{0} : 0, mask.negative});
  }
  // A piece gets all its masks while it is in the first-level cache.
  std::array<uint64_t, 1024> drawn;
  for (size_t first = 0; first < words.size(); first += drawn.size()) {
    const std::span<uint64_t> piece =
        words.subspan(first, std::min(drawn.size(), words.size() - first));
    for (Stream& stream : streams) {
      stream.random.Fill({drawn.data(), piece.size()});
      stream.carry = AddWithCarry(drawn.data(), stream.flip, stream.carry, piece);
    }
  }
  return absl::OkStatus();
}

}  // namespace muster::internal
