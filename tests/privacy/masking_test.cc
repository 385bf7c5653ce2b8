// The protocol by itself. tests/sites/ has it between real sites, and against a hostile
// coordinator.
#include <bit>
#include <random>

#include "muster/base/status.h"
#include "muster/privacy/support/masking/masking_coordinator.h"
#include "muster/privacy/support/masking/masking_site.h"
#include "muster/privacy/support/masking/primitives.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

using namespace internal;

// The stage from which a site no longer answers.
enum Exit : int { kBeforeShares, kBeforeTerms, kBeforeSigning, kBeforeUnmasking, kNever };

// Site i has the terms 2^i and -2^i, so a sum shows just who is in it.
absl::StatusOr<int64_t> SumWith(const std::vector<Exit>& exits) {
  const SumEncoding encoding = Must(SumEncoding::For({{DType::kInt64, {2}}}));
  std::vector<MaskingSite> sites;
  std::vector<Advertisement> keys;
  for (size_t i = 0; i < exits.size(); ++i) {
    const Tensor term = Tensor::Vector({int64_t{1} << i, -(int64_t{1} << i)});
    auto peers = std::make_unique<Peers>(std::string(1, 'a' + i));
    sites.push_back(Must(MaskingSite::Start(std::move(peers), "subject", encoding, {term})));
    keys.push_back(sites.back().advertisement());
  }
  const auto ask = [&](Exit stage, const auto& answer) {
    BySite<decltype(Must(answer(0)))> answers;
    for (int i = 0; i < std::ssize(sites); ++i) {
      if (exits[i] > stage) answers[i] = Must(answer(i));
    }
    return answers;
  };
  MUSTER_ASSIGN_OR_RETURN(MaskingCoordinator sum, MaskingCoordinator::Start(encoding, keys));
  const auto sent = ask(kBeforeShares, [&](int i) { return sites[i].ShareKeys(sum.roster()); });
  MUSTER_ASSIGN_OR_RETURN(const auto routed, sum.RouteShares(sent));
  for (const auto& [i, term] :
       ask(kBeforeTerms, [&](int i) { return sites[i].MaskTerms(routed.at(i)); })) {
    Must(sum.AddMasked(i, term));
  }
  MUSTER_ASSIGN_OR_RETURN(const SiteSet survivors, sum.Survivors());
  const auto signatures =
      ask(kBeforeSigning, [&](int i) { return sites[i].SignSurvivors(survivors); });
  MUSTER_RETURN_IF_ERROR(sum.CheckSignatures(signatures));
  const auto shares = ask(kBeforeUnmasking, [&](int i) { return sites[i].Unmask(signatures); });
  MUSTER_ASSIGN_OR_RETURN(const auto sums, std::move(sum).Unmask(shares));
  const Tensor total = Must(sums[0]);
  CHECK(total.values<int64_t>()[0] == -total.values<int64_t>()[1]);
  return total.values<int64_t>()[0];
}

TEST_CASE("A secure sum is exact while enough sites stay, whenever the others leave") {
  std::mt19937 random(1);
  int sums = 0;
  int failures = 0;
  for (int trial = 0; trial < 120; ++trial) {
    std::vector<Exit> exits(3 + trial % 6);
    int64_t expected = 0;
    for (size_t i = 0; i < exits.size(); ++i) {
      exits[i] = std::min(static_cast<Exit>(random() % 10), kNever);
      if (exits[i] > kBeforeTerms) expected |= int64_t{1} << i;
    }
    CAPTURE(exits);
    if (2 * std::ranges::count(exits, kNever) > std::ssize(exits) &&
        std::popcount(static_cast<uint64_t>(expected)) >= 3) {
      CHECK(Must(SumWith(exits)) == expected);
      ++sums;
    } else {
      CHECK_ERROR(SumWith(exits), kUnavailable, "revealed no sum");
      ++failures;
    }
  }
  CHECK(std::min(sums, failures) > 30);
}

TEST_CASE("A sum in which a mask is left is an error, and never a number") {
  const SumEncoding encoding = Must(SumEncoding::For({{DType::kInt32, {}}}));
  const Tensor term = Tensor::Scalar(5);
  const auto mask = [](Masks::Sign sign) {
    Masks masks;
    Must(masks.Include(SecretKey::FromSeed(1, 2), sign));
    return masks;
  };
  Masks plus = mask(Masks::Sign::kPlus);
  const Integers masked = Must(encoding.Encode({term}, {{}, 3}, plus));
  const auto decode = [&](Masks masks) {
    Integers sum = Must(encoding.Zeros());
    REQUIRE(encoding.Add(masked, sum));
    return encoding.Decode(std::move(sum), {{}, 3}, 1, masks);
  };
  CHECK_ERROR(decode(Masks()), kDataLoss, "did not cancel");
  CHECK(Must(Must(decode(mask(Masks::Sign::kMinus)))[0]) == term);
}

TEST_CASE("A carry passes through any number of words") {
  std::vector<uint64_t> sum = {~0UL, ~0UL, ~0UL - 1, 5, ~0UL};
  AddWords(Addition::kWithCarries, std::vector<uint64_t>{1, 0, 1, ~0UL, 0}, sum);
  CHECK(sum == std::vector<uint64_t>{0, 0, 0, 5, 0});
}

TEST_CASE("Just the sets of shares that reach the threshold give the secret") {
  const SecretKey secret = Must(SecretKey::Fresh());
  const std::vector<SecretShare> shares = Must(SplitSecret(secret, 7, 4));
  for (unsigned holders = 1; holders < 128; ++holders) {
    std::map<int, SecretShare> some;
    for (int i = 0; i < 7; ++i) {
      if (holders >> i & 1) some[i] = shares[i];
    }
    CHECK((RecoverSecret(some).bytes == secret.bytes) == (some.size() >= 4));
  }
  const std::vector<SecretShare> most = Must(SplitSecret(secret, kMostShares, 2));
  CHECK(RecoverSecret({{100, most[100]}, {254, most[254]}}).bytes == secret.bytes);
  CHECK_ERROR(SplitSecret(secret, kMostShares + 1, 2), kInvalidArgument);
}

TEST_CASE("Two parties agree on a key for each purpose, and refuse a point of low order") {
  const SecretKey a = Must(SecretKey::Fresh());
  const SecretKey b = Must(SecretKey::Fresh());
  const SecretKey key = Must(AgreeOnKey(a, Must(PublicKeyOf(b)), "one"));
  CHECK(key.bytes == Must(AgreeOnKey(b, Must(PublicKeyOf(a)), "one")).bytes);
  CHECK(key.bytes != Must(AgreeOnKey(b, Must(PublicKeyOf(a)), "two")).bytes);
  CHECK_ERROR(AgreeOnKey(a, std::string(32, '\0'), "one"), kInvalidArgument);
  CHECK_ERROR(AgreeOnKey(a, "short", "one"), kInvalidArgument);

  const std::string ciphertext = Must(EncryptOnce(key, "shares"));
  CHECK(Must(Decrypt(key, ciphertext)) == "shares");
  for (size_t i = 0; i < ciphertext.size(); ++i) {
    std::string changed = ciphertext;
    changed[i] ^= 1;
    CHECK_ERROR(Decrypt(key, changed), kInvalidArgument);
    CHECK_ERROR(Decrypt(key, ciphertext.substr(0, i)), kInvalidArgument);
  }
}

}  // namespace
}  // namespace muster::testing
