#include "muster/executors/support/passes/own_runner.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/system/clocks.h"
#include "muster/executors/composing/range_combiner.h"
#include "muster/executors/eager/builtins.h"
#include "muster/executors/federating/federating_executor.h"
#include "muster/executors/internal/stack_parts.h"

namespace muster::internal {
namespace {

ClientGroup WholeRange(const Pass& pass) { return {pass.range, {}, std::nullopt}; }

Subtree BlockAt(const Pass& pass, int64_t offset) { return {0, pass.range.first + offset}; }

}  // namespace

absl::StatusOr<std::shared_ptr<PassRunner>> MakeLocalPassRunner(LocalOptions options) {
  MUSTER_ASSIGN_OR_RETURN(const StackParts parts, StackParts::Make(std::move(options)));
  return MakeLocalRunner(parts.clients, parts.federating);
}

absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeFactoryWithRunner(
    LocalOptions options,
    const std::function<std::shared_ptr<PassRunner>(std::shared_ptr<DirectCaller>)>& make_runner) {
  MUSTER_ASSIGN_OR_RETURN(const StackParts parts, StackParts::Make(std::move(options)));
  return parts.MakeFactory(
      [runner = make_runner(parts.clients->direct_caller())](int64_t) { return runner; });
}

std::vector<Value> DataReferencesOf(const Pass& pass, int64_t offset) {
  std::vector<Value> references;
  for (const ClientStep& step : pass.steps) {
    if (step.kind == ClientStep::Kind::kGiven) CollectData(step.members()[offset], references);
  }
  return references;
}

Pass SliceForClient(const Pass& pass, int64_t offset) {
  Pass slice = WholeRange(pass).Slice(pass, BlockAt(pass, offset));
  const auto own_clock = [&](const RandomKey& key) {
    return ForProcess(key, static_cast<uint32_t>(offset), static_cast<uint32_t>(pass.range.count));
  };
  for (ClientStep& step : slice.steps) step.key = own_clock(step.key);
  for (Sink& sink : slice.sinks) {
    if (sink.kind == Sink::Kind::kOrdered) sink = {Sink::Kind::kForward, sink.step, {}, sink.key};
    sink.key = own_clock(sink.key);
  }
  return slice;
}

std::vector<SinkResult> CombineClients(const Pass& pass,
                                       std::vector<std::optional<std::vector<Value>>> clients,
                                       DirectCaller& caller, const CancelToken& cancel) {
  const std::vector<ClientGroup> groups = {WholeRange(pass)};
  RangeCombiner combiner(
      pass, groups,
      [&](const Value& function, Value argument, const RandomKey& key, RangeCombiner::Then then) {
        then(caller.Call(function, std::move(argument), key, cancel));
      });
  for (int64_t offset = 0; offset < std::ssize(clients); ++offset) {
    if (!clients[offset]) {
      combiner.Skip(0, BlockAt(pass, offset));
      continue;
    }
    PassResult result;
    for (Value& value : *clients[offset]) result.sinks.push_back({std::move(value)});
    combiner.Add(0, BlockAt(pass, offset), std::move(result));
  }
  return combiner.TakeResults();
}

}  // namespace muster::internal
