#include "muster/executors/passes/parent_requests.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/executors/passes/query_codec.h"
#include "muster/executors/support/passes/pass_codec.h"
#include "muster/executors/support/pool_errors.h"

namespace muster::internal {
namespace {

Pending<Value> AnswerQuery(PassRunner& runner, const Value& request, const CancelToken& cancel) {
  MUSTER_ASSIGN_OR_RETURN(WorkerQuery query, DecodeQuery(request));
  return runner.Ask(std::move(query), cancel)
      .Then([](const WorkerInfo& info) -> absl::StatusOr<Value> {
        // To the parent, a coordinator's own failure is the failure of a worker.
        if (IsOwnFailure(info.failure)) return WithoutOwnFailureMark(info.failure);
        return EncodeWorkerInfo(info);
      });
}

Pending<Value> RunRange(PassRunner& runner, const Value& request, const CancelToken& cancel) {
  MUSTER_ASSIGN_OR_RETURN(Pass pass, DecodePass(request));
  Promise<Value> promise;
  Pending<Value> pending = promise.pending();
  auto reply = [timeline = pass.timeline,
                promise = std::move(promise)](absl::StatusOr<PassResult> result) mutable {
    if (!result.ok()) return promise.Set(WithoutOwnFailureMark(result.status()));
    promise.Set(EncodePassResult(*std::move(result), timeline.get()));
  };
  runner.Run(std::move(pass), cancel).OnReady(std::move(reply));
  return pending;
}

}  // namespace

Pending<Value> AnswerParent(PassRunner& runner, std::string_view uri, const Value& request,
                            const CancelToken& cancel) {
  return uri == kQueryUri ? AnswerQuery(runner, request, cancel)
                          : RunRange(runner, request, cancel);
}

}  // namespace muster::internal
