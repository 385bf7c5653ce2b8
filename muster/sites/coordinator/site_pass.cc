#include "muster/sites/coordinator/site_pass.h"

#include <set>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/support/passes/own_runner.h"
#include "muster/sites/secure/messages.h"
#include "muster/sites/secure/secure_sum.h"

namespace muster::internal {
namespace {

bool IsTupleOf(const Value& value, size_t count) {
  return value.is_tuple() && value.elements().size() == count;
}

// The type of the states that a sink merges, if its function says.
const Type* StateType(const Sink& sink) {
  if (!sink.merge().is_computation()) return nullptr;
  const std::optional<Type>& type = sink.merge().computation().type();
  const Type* const pair = type && type->is_function() ? type->parameter() : nullptr;
  return pair != nullptr && pair->is_tuple() && pair->elements().size() == 2 ? &pair->elements()[0]
                                                                             : nullptr;
}

// Without this, one site's wrong answer would fail the merge, and nobody could tell whose it was.
absl::Status CheckValues(const Pass& pass, const MaskedSinks& masked, const Value& answer) {
  if (!IsTupleOf(answer, pass.sinks.size())) return InvalidArgument("it has the wrong size");
  for (size_t i = 0; i < pass.sinks.size(); ++i) {
    if (masked.masks(i)) continue;
    if (pass.sinks[i].kind != Sink::Kind::kTree) {
      if (!IsTupleOf(answer[i], 1)) return InvalidArgument("it is not one client's member");
    } else if (const Type* const type = StateType(pass.sinks[i])) {
      MUSTER_RETURN_IF_ERROR(answer[i].CheckType(*type));
    }
  }
  return absl::OkStatus();
}

// Checks a site's answer, and leaves in it only the values of the sinks. If any is masked, the
// answer also has the site's keys, which are added to `keys`.
absl::Status ReadAnswer(const Pass& pass, const MaskedSinks& masked, std::string_view site,
                        Value& answer, std::vector<Advertisement>& keys) {
  if (!masked.any()) return CheckValues(pass, masked, answer);
  if (!IsTupleOf(answer, 2)) return InvalidArgument("it has no keys for the secure sum");
  MUSTER_ASSIGN_OR_RETURN(Advertisement own, DecodeMessage<Advertisement>(answer[0]));
  if (own.name != site) return InvalidArgument("it has the keys of another site");
  answer = Value(answer[1]);
  MUSTER_RETURN_IF_ERROR(CheckValues(pass, masked, answer));
  keys.push_back(std::move(own));
  return absl::OkStatus();
}

// Sets the results of the sinks that are not masked.
void CombineUnmasked(const Pass& pass, const MaskedSinks& masked, SiteCohort::Answers answers,
                     DirectCaller& caller, const CancelToken& cancel,
                     std::vector<SinkResult>& results) {
  std::vector<size_t> unmasked;
  Pass rest = pass;
  rest.sinks.clear();
  for (size_t sink = 0; sink < pass.sinks.size(); ++sink) {
    if (masked.masks(sink)) continue;
    unmasked.push_back(sink);
    rest.sinks.push_back(pass.sinks[sink]);
  }
  std::vector<std::optional<std::vector<Value>>> clients(answers.size());
  for (size_t site = 0; site < answers.size(); ++site) {
    if (!answers[site]) continue;
    std::vector<Value> values = std::move(*answers[site]).TakeParts();
    clients[site].emplace();
    for (const size_t sink : unmasked) clients[site]->push_back(std::move(values[sink]));
  }
  std::vector<SinkResult> combined = CombineClients(rest, std::move(clients), caller, cancel);
  for (size_t i = 0; i < unmasked.size(); ++i) results[unmasked[i]] = std::move(combined[i]);
}

}  // namespace

absl::StatusOr<std::vector<SinkResult>> RunPassAtSites(const Pass& pass, SiteCohort& sites,
                                                       const CoordinatorOptions& options,
                                                       DirectCaller& caller,
                                                       const CancelToken& cancel) {
  MUSTER_ASSIGN_OR_RETURN(const MaskedSinks masked, MaskedSinks::Of(pass, options.secure));
  const int least = masked.any() ? kLeastMaskingSites : 1;
  if (std::cmp_less(sites.size(), least)) {
    return FailedPrecondition("a secure sum needs ", least, " sites, but this one has ",
                              sites.size());
  }
  const auto request = [&](size_t site) {
    SiteRequest made = MakePassRequest(SliceForClient(pass, static_cast<int64_t>(site)));
    if (options.secure) made.kind = kSecurePassRequest;
    return made;
  };
  // Even a secure pass may be sent again, since a site's first answer holds only new keys.
  MUSTER_ASSIGN_OR_RETURN(SiteCohort::Answers answers,
                          sites.Ask(request, {.least = least, .repeatable = true}));

  std::vector<Advertisement> keys;
  for (size_t site = 0; site < sites.size(); ++site) {
    if (!answers[site]) continue;
    const absl::Status fits = ReadAnswer(pass, masked, sites.name(site), *answers[site], keys);
    if (fits.ok()) continue;
    answers[site].reset();
    MUSTER_RETURN_IF_ERROR(
        sites.LeaveOut(site, Concat("its answer does not fit: ", fits.message())));
  }

  std::vector<SinkResult> results(pass.sinks.size());
  if (masked.any()) {
    MUSTER_ASSIGN_OR_RETURN(const std::set<size_t> summed,
                            RunSecureSum(masked, std::move(keys), sites, results));
    // A plain count that went with a secure sum must cover the same sites.
    for (size_t site = 0; site < sites.size(); ++site) {
      if (!summed.contains(site)) answers[site].reset();
    }
  }
  CombineUnmasked(pass, masked, std::move(answers), caller, cancel, results);
  return results;
}

}  // namespace muster::internal
