#include "muster/executors/passes/parent_requests.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/passes/pass_codec.h"
#include "muster/executors/passes/pass_trace.h"
#include "muster/executors/passes/pool_codec.h"
#include "muster/executors/support/pool_errors.h"

namespace muster::internal {
namespace {

Pending<Value> AnswerInquiry(PassRunner& runner, const Value& request, const CancelToken& cancel) {
  MUSTER_ASSIGN_OR_RETURN(Inquiry inquiry, DecodeInquiry(request));
  return runner.Ask(std::move(inquiry), cancel)
      .Then([](const Survey& survey) -> absl::StatusOr<Value> {
        // To the parent, a coordinator's own failure is the failure of a worker.
        if (IsOwnFailure(survey.failure)) return WithoutOwnFailureMark(survey.failure);
        return EncodeSurvey(survey);
      });
}

// The request is <pass, delegation>, and the reply is <result, report>.
Pending<Value> RunRange(PassRunner& runner, const Value& request, const CancelToken& cancel) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Value> parts, Unpack(request, 2, kPassUri));
  MUSTER_ASSIGN_OR_RETURN(Pass pass, DecodePass(parts[0]));
  MUSTER_ASSIGN_OR_RETURN(pass.delegation, DecodeDelegation(parts[1]));
  Promise<Value> promise;
  Pending<Value> pending = promise.pending();
  auto reply = [timeline = pass.timeline,
                promise = std::move(promise)](absl::StatusOr<PassResult> result) mutable {
    if (!result.ok()) return promise.Set(WithoutOwnFailureMark(result.status()));
    Value report = EncodeReport(result->report);
    promise.Set(AttachTimeline(TupleOf(EncodePassResult(*std::move(result)), std::move(report)),
                               timeline.get()));
  };
  runner.Run(std::move(pass), cancel).OnReady(std::move(reply));
  return pending;
}

}  // namespace

Pending<Value> AnswerParent(PassRunner& runner, std::string_view uri, const Value& request,
                            const CancelToken& cancel) {
  return uri == kSurveyUri ? AnswerInquiry(runner, request, cancel)
                           : RunRange(runner, request, cancel);
}

}  // namespace muster::internal
