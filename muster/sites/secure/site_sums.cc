#include "muster/sites/secure/site_sums.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/sites/secure/messages.h"
#include "muster/sites/secure/pinned_peers.h"

namespace muster::internal {
namespace {

// Adds what a member asks of the site's data, without the site's name.
void AddReferences(const Value& member, Digester& digester) {
  if (member.is_tuple()) {
    for (const Value& element : member.elements()) AddReferences(element, digester);
  }
  const auto* const data =
      member.is_computation() ? member.computation().As<Computation::Data>() : nullptr;
  if (data == nullptr) return;
  const std::string_view uri = data->uri;
  const std::optional<Type>& type = member.computation().type();
  digester.AddText(uri.substr(std::min(uri.find('/'), uri.size())));
  digester.AddDigest(type ? type->digest() : Digest());
}

// Stands for the computation and its arguments, alike at all sites. It leaves out the random keys
// and each client's own numbers, such as its id: the terms may be the same though those differ.
std::string SubjectOf(const Pass& pass) {
  Digester digester;
  const auto add_operands = [&](const std::vector<Value>& operands) {
    digester.AddNumber(operands.size());
    for (const Value& operand : operands) {
      digester.AddDigest(operand.ComputeDigest(HashFunction::kSha256));
    }
  };
  digester.AddNumber(pass.steps.size());
  for (const ClientStep& step : pass.steps) {
    digester.AddNumber(static_cast<uint64_t>(step.kind)).AddNumber(step.inputs.size());
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      digester.AddNumber(step.inputs[i]).AddText(step.names[i]);
    }
    if (step.kind == ClientStep::Kind::kGiven) {
      AddReferences(step.members().front(), digester);
    } else {
      add_operands(step.operands);
    }
  }
  for (const Sink& sink : pass.sinks) {
    digester.AddNumber(static_cast<uint64_t>(sink.kind)).AddNumber(sink.step);
    add_operands(sink.operands);
  }
  return digester.Finish().ToString();
}

template <typename Message>
absl::StatusOr<Value> Encoded(const absl::StatusOr<Message>& message) {
  if (!message.ok()) return message.status();
  return EncodeMessage(*message);
}

}  // namespace

SiteSums::SiteSums(std::string name, std::string peers_file,
                   const std::filesystem::path& state_folder)
    : name_(std::move(name)), peers_file_(std::move(peers_file)), record_(state_folder) {}

absl::StatusOr<SiteSums> SiteSums::Make(std::string name, std::string peers_file,
                                        const std::filesystem::path& state_folder) {
  if (!peers_file.empty()) MUSTER_RETURN_IF_ERROR(CheckPeersFile(peers_file));
  return SiteSums(std::move(name), std::move(peers_file), state_folder);
}

absl::StatusOr<std::unique_ptr<const Peers>> SiteSums::ReadPeers(
    const std::optional<TlsMaterial>& tls) const {
  if (!tls && peers_file_.empty()) return std::make_unique<const Peers>(name_);
  if (!tls) return FailedPrecondition("the site has pinned its peers, but has no certificate");
  if (peers_file_.empty()) {
    return FailedPrecondition(
        "a secure sum needs the certificates of the site's peers, which its owner gives with "
        "--peers");
  }
  auto peers = ReadPinnedPeers(peers_file_, name_, *tls);
  if (peers.ok()) return peers;
  LogWarning(peers.status().message());
  return FailedPrecondition("the site cannot read its peers' certificates; its own log says why");
}

absl::StatusOr<Value> SiteSums::Begin(const Pass& pass, const MaskedSinks& masked,
                                      std::string_view statistic, std::vector<Value> values,
                                      const std::optional<TlsMaterial>& tls) {
  sum_.reset();
  MUSTER_ASSIGN_OR_RETURN(std::vector<Tensor> terms, masked.TakeTerms(values));
  MUSTER_ASSIGN_OR_RETURN(SumEncoding encoding, masked.Encoding());
  MUSTER_ASSIGN_OR_RETURN(auto peers, ReadPeers(tls));
  MUSTER_ASSIGN_OR_RETURN(sum_, MaskingSite::Start(std::move(peers), SubjectOf(pass),
                                                   std::move(encoding), std::move(terms)));
  // One approval covers many requests for the same statistics, such as the columns in any order.
  recorded_as_ = statistic.empty() ? sum_->advertisement().subject : std::string(statistic);
  return Value::Tuple({EncodeMessage(sum_->advertisement()), Value::Tuple(std::move(values))});
}

bool SiteSums::Continues(std::string_view kind) {
  return kind == kShareKeysRequest || kind == kMaskRequest || kind == kSignRequest ||
         kind == kUnmaskRequest;
}

absl::StatusOr<Value> SiteSums::Continue(const SiteRequest& request) {
  if (!sum_) return FailedPrecondition("the site is in no secure sum");
  if (request.kind == kShareKeysRequest) {
    MUSTER_ASSIGN_OR_RETURN(MaskingRoster roster, DecodeMessage<MaskingRoster>(request.body));
    return Encoded(sum_->ShareKeys(std::move(roster)));
  }
  if (request.kind == kMaskRequest) {
    MUSTER_ASSIGN_OR_RETURN(const Texts shares, DecodeMessage<Texts>(request.body));
    return Encoded(sum_->MaskTerms(shares));
  }
  if (request.kind == kSignRequest) {
    MUSTER_ASSIGN_OR_RETURN(SiteSet survivors, DecodeMessage<SiteSet>(request.body));
    MUSTER_ASSIGN_OR_RETURN(const std::string signature, sum_->SignSurvivors(std::move(survivors)));
    // A repeat is refused already here, so that peers that have not seen the first sum do not go on
    // to record this one.
    MUSTER_RETURN_IF_ERROR(record_.Check(recorded_as_, sites()));
    return EncodeMessage(signature);
  }
  MUSTER_ASSIGN_OR_RETURN(const Texts signatures, DecodeMessage<Texts>(request.body));
  MUSTER_ASSIGN_OR_RETURN(const Unmasking unmasking, sum_->Unmask(signatures));
  MUSTER_RETURN_IF_ERROR(record_.Add(recorded_as_, sites()));
  return EncodeMessage(unmasking);
}

std::vector<std::string> SiteSums::sites() const {
  return sum_ ? sum_->SurvivorNames() : std::vector<std::string>();
}

}  // namespace muster::internal
