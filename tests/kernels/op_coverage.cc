#include "tests/kernels/op_coverage.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <string_view>
#include <utility>

#include "muster/engine/internal/import.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/node_scope.h"
#include "tests/kernels/watched_ops.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

// The compiler itself consumes these: it stores constants, inlines calls, turns frames into loops,
// and sees through identities.
constexpr auto kStructuralOps = std::to_array<std::string_view>(
    {"Const", "Enter", "Exit", "IdentityN", "LoopCond", "NextIteration", "PartitionedCall",
     "PlaceholderWithDefault", "PreventGradient", "Snapshot", "StatefulPartitionedCall",
     "StopGradient"});

EngineOptions WatchedOptions(OpWatcher watcher) {
  EngineOptions options = GoldenEngineOptions();
  options.ops = Watched(*options.ops, std::move(watcher));
  return options;
}

std::set<std::string> OpsOf(const internal::FlowGraph& graph) {
  std::set<std::string> ops;
  for (const internal::FlowNode& node : graph.nodes) ops.insert(node.op);
  return ops;
}

}  // namespace

OpCoverage::OpCoverage()
    : engine_(WatchedOptions(
          {.on_load = [this](const std::string& op) { loaded_.insert(op); },
           .on_success = [this](const std::string& op) { ran_in_this_case_.insert(op); }})) {}

void OpCoverage::Add(const GoldenCase& golden) {
  if (!golden.error.empty()) return;
  // The compiler runs kernels on constants wherever they are, even in a function that is never
  // called. So those runs are kept apart, and the run below takes its plan from the engine's cache.
  ran_in_this_case_.clear();
  if (!engine_.Compile(golden.graph, {golden.feeds, golden.fetches}).ok()) return;
  const std::set<std::string> ran_at_load = std::exchange(ran_in_this_case_, {});
  const absl::StatusOr<std::vector<Tensor>> results = golden.Run(engine_, golden.inputs);
  if (!results.ok() || golden.Mismatch(*results)) return;
  ran_.merge(ran_in_this_case_);
  AddOpsThatLoadingRemoves(golden, ran_at_load);
}

bool OpCoverage::Covers(const std::string& op) const {
  return ran_.contains(op) || (consumed_.contains(op) && !loaded_.contains(op));
}

void OpCoverage::AddOpsThatLoadingRemoves(const GoldenCase& golden,
                                          const std::set<std::string>& ran_at_load) {
  const internal::GraphCut cut = {golden.feeds, golden.fetches};
  const OpTable& ops = *engine_.options().ops;
  internal::FlowGraph graph = Must(internal::ImportCut(golden.graph, cut, ops));
  Must(graph.Tidy());
  std::set<std::string> needed = OpsOf(graph);
  for (const internal::Rewrite& lower : internal::RewritesOf(ops).lowerings) Must(lower(graph));
  const std::set<std::string> lowered = OpsOf(graph);
  std::ranges::set_difference(needed, lowered, std::inserter(consumed_, consumed_.end()));

  // Importing has already replaced calls by their bodies, so they show only in the case's graph.
  const internal::NodeScope scope = Must(internal::NodeScope::OfCut(golden.graph, cut));
  for (int i = 0; i < std::ssize(scope.nodes()); ++i) {
    if (scope.needed(i)) needed.insert(scope.nodes()[i].op);
  }
  for (const std::string& op : needed) {
    if (std::ranges::count(kStructuralOps, op) > 0) consumed_.insert(op);
    // A pure op with no input can run at no other time.
    if (ran_at_load.contains(op) && ops.Find(op)->inputs.empty()) ran_.insert(op);
  }
}

}  // namespace muster::testing
