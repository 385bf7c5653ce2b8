#include "muster/executors/passes/pass.h"

#include <algorithm>
#include <utility>

namespace muster::internal {

std::span<const Value> Step::members() const {
  const Value& given = operands[0];
  return (given.is_tuple() ? given.elements() : given.members()).subspan(members_before);
}

void SinkResult::Fail(int64_t client, absl::Status status) {
  if (failed() && failed_client <= client) return;
  value = std::move(status);
  failed_client = client;
}

int64_t LastClientThatMatters(const Pass& pass, const std::vector<SinkResult>& results) {
  int64_t last = -1;
  for (size_t i = 0; i < results.size(); ++i) {
    if (pass.sinks[i].kind != Sink::Kind::kKeep) last = std::max(last, results[i].failed_client);
  }
  return last < 0 ? SinkResult::kNoClient : last;
}

void FinishSink(const Sink& sink, int64_t last_client, std::optional<Value> folded,
                std::vector<Value> members, SinkResult& result) {
  if (sink.kind == Sink::Kind::kKeep && last_client != SinkResult::kNoClient) {
    result.Fail(last_client, absl::CancelledError("the pass stopped early"));
  }
  if (result.failed()) return;
  result.value =
      sink.folds() ? std::move(folded).value_or(sink.zero()) : Value::Tuple(std::move(members));
}

}  // namespace muster::internal
