#include "muster/executors/support/passes/pass.h"

#include <algorithm>
#include <utility>

#include "muster/executors/eager/builtins.h"

namespace muster::internal {

std::span<const Value> ClientStep::members() const {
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
  // The clients above the last one were not run, so the kept members would be incomplete.
  if (sink.kind == Sink::Kind::kKeep && last_client != SinkResult::kNoClient) {
    result.Fail(last_client, absl::CancelledError("the pass stopped early"));
  }
  if (result.failed()) return;
  result.value =
      sink.folds() ? std::move(folded).value_or(sink.zero()) : Value::Tuple(std::move(members));
}

std::optional<Value> FindDataReferences(const Pass& pass) {
  std::vector<Value> each;
  for (int64_t offset = 0; offset < pass.range.count; ++offset) {
    std::vector<Value> references;
    for (const ClientStep& step : pass.steps) {
      if (step.kind == ClientStep::Kind::kGiven) CollectData(step.members()[offset], references);
    }
    if (references.empty()) continue;
    each.resize(pass.range.count);
    each[offset] = Value::Tuple(std::move(references));
  }
  return each.empty() ? std::nullopt : std::optional(Value::Tuple(std::move(each)));
}

}  // namespace muster::internal
