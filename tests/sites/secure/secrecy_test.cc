// What the coordinator gets from real sites: when all goes well, when sites die, and when it
// cheats.
#include <array>
#include <cmath>

#include "muster/privacy/support/masking/primitives.h"
#include "muster/sites/secure/messages.h"
#include "tests/sites/secure/secure_federation.h"
#include "tests/support/eventually.h"

namespace muster::testing {
namespace {

using namespace internal;
using Words = std::vector<uint64_t>;

// Each statistic is in standard deviations. One beyond 7 happens by chance less than once in 10^8.
bool LooksUniform(const Words& words) {
  constexpr double kMostDeviations = 7;
  const double n = words.size();
  std::array<std::array<double, 256>, 8> counts{};
  std::array<double, 64> changes{};
  for (size_t i = 0; i < words.size(); ++i) {
    for (int byte = 0; byte < 8; ++byte) ++counts[byte][words[i] >> 8 * byte & 255];
    const uint64_t changed = words[i] ^ words[(i + 1) % words.size()];
    for (int bit = 0; bit < 64; ++bit) changes[bit] += changed >> bit & 1;
  }
  // Pearson's chi-squared, over the values of each byte of a word.
  double chi_squared = 0;
  for (const auto& byte : counts) {
    for (const double count : byte) chi_squared += std::pow(count - n / 256, 2) / (n / 256);
  }
  const double freedom = 8 * 255;
  // Each bit must also differ between neighbouring words half of the time.
  const auto is_fair = [&](double count) {
    return std::abs(count - n / 2) < kMostDeviations * std::sqrt(n) / 2;
  };
  return std::abs(chi_squared - freedom) < kMostDeviations * std::sqrt(2 * freedom) &&
         std::ranges::all_of(changes, is_fair);
}

Words WordsOf(const Integers& integers) {
  Words words;
  for (const Tensor& integer : integers) {
    words.insert(words.end(), integer.values<uint64_t>().begin(), integer.values<uint64_t>().end());
  }
  return words;
}

Words MaskedTerms(const SecureFederation& federation, char site) {
  return WordsOf(
      Must(DecodeMessage<Integers>(federation.received.find(kMaskRequest)->second.at(site))));
}

template <typename T>
Tensor Ramp(int size, T factor = 1) {
  std::vector<T> values(size);
  for (int i = 0; i < size; ++i) values[i] = (i % 1000 - 500) * factor;
  return Tensor::Vector<T>(values);
}

TEST_CASE("All that the coordinator receives looks random, and yet the sum is exact") {
  SecureFederation federation(4, 4);
  // A quantised tensor, an exact one, and integers.
  for (const auto& [model, sum] : {std::pair{Ramp<float>(120'000), Ramp<float>(120'000, 15)},
                                   {Ramp<double>(1000), Ramp<double>(1000, 15)},
                                   {Ramp<int64_t>(30'000), Ramp<int64_t>(30'000, 15)}}) {
    CAPTURE(model.TypeString());
    CHECK(Must(federation.Sum("abcd", model)) == sum);
    REQUIRE(federation.received.size() == 5);
    for (const auto& [kind, answers] : federation.received) {
      for (const auto& [site, answer] : answers) {
        if (kind != kMaskRequest) CHECK(answer.MemorySize() < 2000);
      }
    }
    const Words first = MaskedTerms(federation, 'a');
    const bool is_quantised = model.dtype() == DType::kFloat32;
    const Addition addition = is_quantised ? Addition::kWordByWord : Addition::kWithCarries;
    Words total(first.size());
    for (const char site : {'a', 'b', 'c', 'd'}) {
      CHECK(LooksUniform(MaskedTerms(federation, site)));
      AddWords(addition, MaskedTerms(federation, site), total);
      CHECK(LooksUniform(total));
    }

    // The coordinator gets the seed of a's own mask. Without that mask, the others must still hide
    // it.
    std::map<int, SecretShare> shares;
    for (const auto& [site, answer] : federation.received.find(kUnmaskRequest)->second) {
      shares[site - 'a'] = Must(DecodeMessage<Unmasking>(answer)).shares.at(0);
    }
    Words uncovered = first;
    Masks own;
    Must(own.Include(RecoverSecret(shares), Masks::Sign::kMinus));
    own.ApplyTo(addition, uncovered);
    CHECK(LooksUniform(uncovered));

    // Nor are any masks used again.
    CHECK(Must(federation.Sum("abcd", model)) == sum);
    Words difference = MaskedTerms(federation, 'a');
    for (size_t i = 0; i < first.size(); ++i) difference[i] -= first[i];
    CHECK(LooksUniform(difference));

    const SumEncoding encoding = Must(SumEncoding::For({{model.dtype(), model.shape()}}));
    const Scale scale = {Must(encoding.Measure({&model, 1})), 4};
    Masks none;
    CHECK_FALSE(LooksUniform(WordsOf(Must(encoding.Encode({model}, scale, none)))));
  }
  for (const char* const stage : {"keys", "share-keys", "mask", "sign", "unmask"}) {
    CHECK_THAT(federation.AuditLog('b'), Catch::Contains(Concat("secure-", stage)));
  }
}

TEST_CASE("Sites that are killed at any stage are made up for, down to the threshold") {
  const std::string_view stage =
      GENERATE(kSecurePassRequest, kShareKeysRequest, kMaskRequest, kSignRequest, kUnmaskRequest);
  CAPTURE(stage);
  SecureFederation federation(5, 5);
  std::string victims = "bd";
  int passes_at_a = 0;
  federation.on_request = [&](char site, const SiteRequest& request) {
    if (request.kind == stage && victims.find(site) != std::string::npos) federation.Kill(site);
    passes_at_a += site == 'a' && request.kind == kSecurePassRequest;
  };
  const bool terms_arrived = stage == kSignRequest || stage == kUnmaskRequest;
  const Tensor sum = Must(federation.Sum("abcde", Ramp<float>(120'000)));
  CHECK(sum == Ramp<float>(120'000, terms_arrived ? 31 : 1 + 4 + 16));
  CHECK(Join(federation.took_part, "") == (terms_arrived ? "abcde" : "ace"));
  CHECK(passes_at_a == 1);
}

TEST_CASE("Below the threshold a sum fails, and no site gives a share") {
  const std::string_view stage = GENERATE(kShareKeysRequest, kMaskRequest, kSignRequest);
  CAPTURE(stage);
  SecureFederation federation(4, 4);
  federation.on_request = [&](char site, const SiteRequest& request) {
    if (request.kind == stage && site > 'b') federation.Kill(site);
  };
  CHECK_ERROR(federation.Sum("abcd", Ramp<float>(10)), kUnavailable, "needs 3 sites");
  // Not even to a coordinator that asks all the same.
  for (const char site : {'a', 'b'}) {
    CHECK_THAT(federation.AuditLog(site), !Catch::Contains(std::string(kUnmaskRequest)));
    CHECK_ERROR(federation.Ask(site, kUnmaskRequest, EncodeMessage(Texts())), kPermissionDenied);
  }
}

// Changes the body of each request of this kind.
template <typename Message>
void Tamper(SecureFederation& federation, std::string_view kind,
            std::function<void(char site, Message&)> change) {
  federation.on_request = [=](char site, SiteRequest& request) {
    if (request.kind != kind) return;
    Message message = Must(DecodeMessage<Message>(request.body));
    change(site, message);
    request.body = EncodeMessage(message);
  };
}

TEST_CASE("A site refuses a coordinator that cheats, and logs it") {
  // The authority has also signed "g", which no site has pinned.
  SecureFederation federation(7, 6);
  const Tensor model = Ramp<float>(10);
  const auto check_refused = [&](std::string_view cohort, const std::string& reason) {
    CHECK_ERROR(federation.Sum(cohort, model), kPermissionDenied, reason);
    CHECK_FALSE(federation.received.contains(kUnmaskRequest));
    CHECK(std::ranges::any_of(cohort, [&](char site) {
      return federation.AuditLog(site).find(reason) != std::string::npos;
    }));
    federation.on_request = nullptr;
  };
  const std::string own_key = Must(PublicKeyOf(Must(SecretKey::Fresh())));

  INFO("a swapped key");
  for (const auto key : {&Advertisement::cipher_key, &Advertisement::mask_key}) {
    Tamper<MaskingRoster>(federation, kShareKeysRequest,
                          [&](char, MaskingRoster& roster) { roster[1].*key = own_key; });
    check_refused("abcdef", "the keys of the site 'b' lack its signature");
  }

  INFO("an invented peer");
  check_refused("abcdefg", "the site 'g' is not among this site's pinned peers");

  INFO("a peer that is listed twice");
  Tamper<MaskingRoster>(federation, kShareKeysRequest,
                        [](char, MaskingRoster& roster) { roster[1] = roster[0]; });
  check_refused("abcdef", "listed twice");

  INFO("a threshold that is lowered, by hiding sites or by saying that they dropped out");
  Tamper<MaskingRoster>(federation, kShareKeysRequest, [](char site, MaskingRoster& roster) {
    std::erase_if(roster, [&](const auto& peer) { return (peer.name[0] < 'd') != (site < 'd'); });
  });
  check_refused("abcdef", "needs 4 sites, but only 3 sent keys");
  Tamper<Texts>(federation, kMaskRequest, [](char, Texts& shares) { shares.clear(); });
  check_refused("abcdef", "needs 4 sites, but only 1 sent shares");
  Tamper<SiteSet>(federation, kSignRequest, [](char site, SiteSet& list) { list = {site - 'a'}; });
  check_refused("abcdef", "needs 4 sites, but only 1 sent their terms");

  INFO("changed shares");
  Tamper<Texts>(federation, kMaskRequest,
                [](char, Texts& shares) { shares.begin()->second[0] ^= 1; });
  check_refused("abcdef", "were changed on the way");

  INFO("a model that makes all terms but one zero");
  federation.on_request = [&](char site, SiteRequest& request) {
    if (site != 'a') std::ranges::replace(request.shared, Value(model), Value(Ramp<float>(10, 0)));
  };
  check_refused("abcdef", "was sent another computation or other arguments");

  CHECK(Must(federation.Sum("abcdef", model)) == Ramp<float>(10, 63));
}

TEST_CASE("A site never gives both shares of a peer") {
  SecureFederation federation(6, 6);
  const SiteSet without_f = {0, 1, 2, 3, 4};

  // Half of the sites are told that f dropped out, to get the shares of its mask key. The others
  // would give the shares of its seed.
  Tamper<SiteSet>(federation, kSignRequest, [&](char site, SiteSet& list) {
    if (site < 'd') list = without_f;
  });
  const auto split = federation.on_request;
  federation.on_request = [&](char site, SiteRequest& request) {
    split(site, request);
    if (request.kind != kUnmaskRequest) return;
    // Sites a and d see all signatures, and the others only those of their own half.
    Texts signatures = Must(DecodeMessage<Texts>(request.body));
    if (site != 'a' && site != 'd') {
      std::erase_if(signatures, [&](const auto& each) { return (each.first < 3) != (site < 'd'); });
    }
    CHECK_ERROR(federation.Ask(site, kUnmaskRequest, EncodeMessage(signatures)), kPermissionDenied,
                site == 'a' || site == 'd' ? "both of a site's secrets" : "only 3 signed");
  };
  CHECK_ERROR(federation.Sum("abcdef", Ramp<float>(10)), kPermissionDenied);
  for (const char site : std::string("abcdef")) {
    CHECK_THAT(federation.AuditLog(site), !Catch::Contains(std::string(kUnmaskRequest)));
  }

  // After an honest sum has given the shares of f's seed, the coordinator asks again without f.
  federation.on_request = nullptr;
  CHECK(Must(federation.Sum("abcdef", Ramp<float>(10))) == Ramp<float>(10, 63));
  CHECK_ERROR(federation.Ask('a', kSignRequest, EncodeMessage(without_f)), kPermissionDenied,
              "twice");
  CHECK_ERROR(federation.Ask('b', kUnmaskRequest, EncodeMessage(Texts())), kPermissionDenied,
              "twice");
}

TEST_CASE("A round is not repeated with other sites, even after a restart") {
  SecureFederation federation(4, 4);
  const Tensor model = Ramp<float>(10);
  CHECK(Must(federation.Sum("abcd", model)) == Ramp<float>(10, 15));
  for (const char site : {'a', 'b', 'c'}) federation.Start(site);
  // The coordinator may not yet know that their old connections are gone.
  for (const char site : {'a', 'b', 'c'}) {
    REQUIRE(Eventually(
        [&] { return absl::IsPermissionDenied(federation.Ask(site, "?", {}).status()); }));
  }
  CHECK_ERROR(federation.Sum("abc", model), kPermissionDenied, "already summed", "'a b c d'");

  // Nor by saying that a site dropped out.
  Tamper<SiteSet>(federation, kSignRequest, [](char site, SiteSet& list) {
    if (site != 'd') list.erase(3);
  });
  CHECK_ERROR(federation.Sum("abcd", model), kPermissionDenied, "already summed");

  federation.on_request = nullptr;
  CHECK(Must(federation.Sum("abcd", model)) == Ramp<float>(10, 15));
  CHECK(Must(federation.Sum("abc", Ramp<float>(10, 2))) == Ramp<float>(10, 14));
}

}  // namespace
}  // namespace muster::testing
