// The messages of a secure sum, by themselves and in the middle of the protocol.
#include "muster/base/status.h"
#include "muster/privacy/support/masking/masking_coordinator.h"
#include "muster/privacy/support/masking/masking_site.h"
#include "muster/serialization/wire.h"
#include "muster/sites/secure/messages.h"
#include "tests/fuzz/targets.h"

namespace muster::testing {
namespace {

using namespace internal;

template <typename Message>
bool ReadsBack(const Value& encoded) {
  const absl::StatusOr<Message> first = DecodeMessage<Message>(encoded);
  if (!first.ok()) return false;
  const Value written = EncodeMessage(*first);
  const absl::StatusOr<Message> second = DecodeMessage<Message>(written);
  Expect(second.ok() && EncodeMessage(*second) == written, "a message reads back the same");
  return true;
}

template <typename... Messages>
int CountReadings(const Value& encoded) {
  return (int{ReadsBack<Messages>(encoded)} + ...);
}

absl::Status FuzzMessage(std::string_view input, absl::Duration /*patience*/) {
  MUSTER_ASSIGN_OR_RETURN(const Value encoded, ParseValue(input));
  const int readings =
      CountReadings<Advertisement, MaskingRoster, Texts, Integers, SiteSet, std::string, Unmasking>(
          encoded);
  return readings > 0 ? absl::OkStatus() : InvalidArgument("it is no message");
}

// Carries messages as bytes, and damages one. Keys are new in each run, so the input cannot hold a
// whole message. Its first byte is the message's number, and the rest is XORed onto its bytes.
class FaultyWire {
 public:
  explicit FaultyWire(std::string_view input) : input_(input) {}

  template <typename Message>
  absl::StatusOr<Message> Carry(const absl::StatusOr<Message>& message) {
    MUSTER_RETURN_IF_ERROR(message.status());
    MUSTER_ASSIGN_OR_RETURN(std::string bytes, SerializeValue(EncodeMessage(*message)));
    if (!input_.empty() && input_[0] == carried_++) {
      for (size_t i = 1; i < std::min(input_.size(), bytes.size() + 1); ++i)
        bytes[i - 1] ^= input_[i];
    }
    MUSTER_ASSIGN_OR_RETURN(Value encoded, ParseValue(bytes));
    return DecodeMessage<Message>(std::move(encoded));
  }

 private:
  const std::string_view input_;
  char carried_ = 0;
};

// Four sites, of which the last drops out after it has shared its keys.
absl::Status FuzzProtocol(std::string_view input, absl::Duration /*patience*/) {
  constexpr int kSites = 4;
  FaultyWire wire(input);
  const std::vector<Tensor> terms = {Tensor::Vector({1.5F, -2.0F}), Tensor::Scalar(-7),
                                     Tensor::Scalar<uint64_t>(4), Tensor::Scalar(1e300)};
  MUSTER_ASSIGN_OR_RETURN(const SumEncoding encoding, SumEncoding::For({{DType::kFloat32, {2}},
                                                                        {DType::kInt32, {}},
                                                                        {DType::kUInt64, {}, 5},
                                                                        {DType::kFloat64, {}}}));
  std::vector<MaskingSite> sites;
  std::vector<Advertisement> keys;
  for (int i = 0; i < kSites; ++i) {
    MUSTER_ASSIGN_OR_RETURN(
        MaskingSite site,
        MaskingSite::Start(std::make_unique<Peers>(Concat("site", i)), "subject", encoding, terms));
    MUSTER_ASSIGN_OR_RETURN(keys.emplace_back(), wire.Carry<Advertisement>(site.advertisement()));
    sites.push_back(std::move(site));
  }
  MUSTER_ASSIGN_OR_RETURN(MaskingCoordinator sum, MaskingCoordinator::Start(encoding, keys));

  BySite<Texts> sent;
  for (int i = 0; i < kSites; ++i) {
    MUSTER_ASSIGN_OR_RETURN(const MaskingRoster roster, wire.Carry<MaskingRoster>(sum.roster()));
    MUSTER_ASSIGN_OR_RETURN(sent[i], wire.Carry(sites[i].ShareKeys(roster)));
  }
  MUSTER_ASSIGN_OR_RETURN(const BySite<Texts> routed, sum.RouteShares(sent));
  for (int i = 0; i < kSites - 1; ++i) {
    MUSTER_ASSIGN_OR_RETURN(const Texts shares, wire.Carry<Texts>(routed.at(i)));
    MUSTER_ASSIGN_OR_RETURN(const Integers masked, wire.Carry(sites[i].MaskTerms(shares)));
    MUSTER_RETURN_IF_ERROR(sum.AddMasked(i, masked));
  }
  Texts signatures;
  for (int i = 0; i < kSites - 1; ++i) {
    MUSTER_ASSIGN_OR_RETURN(const SiteSet survivors, wire.Carry(sum.Survivors()));
    MUSTER_ASSIGN_OR_RETURN(signatures[i], wire.Carry(sites[i].SignSurvivors(survivors)));
  }
  BySite<Unmasking> unmaskings;
  for (int i = 0; i < kSites - 1; ++i) {
    MUSTER_ASSIGN_OR_RETURN(const Texts proof, wire.Carry<Texts>(signatures));
    MUSTER_ASSIGN_OR_RETURN(unmaskings[i], wire.Carry(sites[i].Unmask(proof)));
  }
  return std::move(sum).Unmask(unmaskings).status();
}

}  // namespace

std::vector<FuzzTarget> SecureSumTargets() {
  return {{"secure-message", FuzzMessage}, {"secure-sum", FuzzProtocol}};
}

std::vector<std::string> SecureMessageSeeds() {
  const Advertisement site = {"west", "subject", "cipher key", "mask key", 2, "signature"};
  std::vector<std::string> seeds;
  for (const Value& message :
       {EncodeMessage(site), EncodeMessage(MaskingRoster{site, site}), EncodeMessage(SiteSet{0, 2}),
        EncodeMessage(Texts{{1, "a"}, {3, "b"}}),
        EncodeMessage(Integers{Tensor::Vector<uint64_t>({1, 2})}),
        EncodeMessage(Unmasking{{{0, SecretShare()}}, {-3, 4}})}) {
    seeds.push_back(SerializeValue(message).value_or(""));
  }
  return seeds;
}

std::vector<std::string> SecureSumSeeds() {
  constexpr char kMessages = 30;
  std::vector<std::string> seeds;
  for (char number = 0; number < kMessages; ++number)
    seeds.push_back(number + std::string(600, '\0'));
  return seeds;
}

}  // namespace muster::testing
