#include "muster/sites/coordinator/site_pass.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/executors/support/passes/own_runner.h"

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
absl::Status CheckAnswer(const Pass& pass, const Value& answer) {
  if (!IsTupleOf(answer, pass.sinks.size())) return InvalidArgument("it has the wrong size");
  for (size_t i = 0; i < pass.sinks.size(); ++i) {
    if (pass.sinks[i].kind != Sink::Kind::kTree) {
      if (!IsTupleOf(answer[i], 1)) return InvalidArgument("it is not one client's member");
    } else if (const Type* const type = StateType(pass.sinks[i])) {
      MUSTER_RETURN_IF_ERROR(answer[i].CheckType(*type));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<SinkResult>> RunPassAtSites(const Pass& pass, SiteCohort& sites,
                                                       const CoordinatorOptions& /*options*/,
                                                       DirectCaller& caller,
                                                       const CancelToken& cancel) {
  const auto request = [&](size_t site) {
    return MakePassRequest(SliceForClient(pass, static_cast<int64_t>(site)));
  };
  MUSTER_ASSIGN_OR_RETURN(SiteCohort::Answers answers, sites.Ask(request, {.repeatable = true}));
  std::vector<std::optional<std::vector<Value>>> clients(sites.size());
  for (size_t site = 0; site < sites.size(); ++site) {
    if (!answers[site]) continue;
    if (const absl::Status fits = CheckAnswer(pass, *answers[site]); fits.ok()) {
      clients[site] = std::move(*answers[site]).TakeParts();
    } else {
      MUSTER_RETURN_IF_ERROR(
          sites.LeaveOut(site, Concat("its answer does not fit: ", fits.message())));
    }
  }
  return CombineClients(pass, std::move(clients), caller, cancel);
}

}  // namespace muster::internal
