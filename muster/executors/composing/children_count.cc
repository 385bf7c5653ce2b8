#include "muster/executors/composing/children_count.h"

#include <utility>

#include "absl/time/clock.h"
#include "muster/base/limits.h"
#include "muster/base/status.h"
#include "muster/executors/composing/child.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/internal/client_count.h"
#include "muster/executors/internal/missing_layers.h"

namespace muster::internal {
namespace {

absl::StatusOr<Value> CheckAnswer(absl::StatusOr<Value> answer) {
  if (IsLackOfFederatingExecutor(answer.status())) return Value(int64_t{0});
  MUSTER_RETURN_IF_ERROR(answer.status());
  MUSTER_RETURN_IF_ERROR(answer->CheckType(Type::Tensor(DType::kInt64)));
  if (answer->tensor().scalar<int64_t>() < 0) return InvalidArgument("the number is negative");
  return answer;
}

CellPointer AskChild(const Worker& child) {
  return Cell::Derived({}, [child](const std::vector<Value>&, const CancelToken& cancel) {
    Promise<Value> promise;
    Pending<Value> pending = promise.pending();
    const CancelSource timed(cancel, absl::Now() + Child::kAnswerTime);
    CallThrough(*child.executor, IntrinsicValue(kCountClientsUri), std::nullopt, {}, timed.token())
        .OnReady([name = child.name,
                  promise = std::move(promise)](absl::StatusOr<Value> answer) mutable {
          answer = CheckAnswer(std::move(answer));
          if (answer.ok()) return promise.Set(std::move(answer));
          promise.Set(
              Annotate(answer.status(), "asking the child ", name,
                       " for its clients, since the composing executor has no num_clients"));
        });
    return pending;
  });
}

Pending<Value> Sum(const std::vector<Value>& counts, const CancelToken& /*cancel*/) {
  const int64_t most = GetLimits().max_clients;
  int64_t sum = 0;
  for (const Value& count : counts) {
    const int64_t more = count.tensor().scalar<int64_t>();
    if (more > most - sum) {
      return ResourceExhausted("the children have more than ", most, " clients (max-clients)");
    }
    sum += more;
  }
  return Value(sum);
}

}  // namespace

Cell::Work SumClientsOf(std::vector<Worker> children) {
  for (size_t i = 0; i < children.size(); ++i) {
    if (children[i].name.empty()) children[i].name = Concat("#", i);
  }
  return [children = std::move(children)](const std::vector<Value>&, const CancelToken& cancel) {
    std::vector<CellPointer> counts;
    for (const Worker& child : children) counts.push_back(AskChild(child));
    return Cell::Await(Cell::Derived(std::move(counts), Sum), cancel);
  };
}

}  // namespace muster::internal
