#include "muster/builder/internal/recomputation.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "muster/values/support/graph_digest.h"

namespace muster::internal {
namespace {

// Gives two wires the same digest if they are written alike, from the same parameters.
class Expressions {
 public:
  explicit Expressions(std::span<const Wire> roots) {
    const Ancestry all =
        FindAncestry(roots, {}, [](const Wire&) { return false; }, Follow::kOperands);
    for (const OperationPtr& operation : all.operations) {
      digests_[operation.get()] = Describe(*operation);
    }
  }

  Digest Of(const Wire& wire) const {
    return Digester().AddDigest(digests_.at(wire.source.get())).AddNumber(wire.index).Finish();
  }

 private:
  Digest Describe(const Operation& operation) const {
    Digester digester;
    // A variable's handle has an effect, but its name says which variable it is.
    const bool repeats = operation.purity == Purity::kPure || operation.op == "VarHandleOp";
    if (operation.op.empty() || !repeats) return digester.AddNumber(operation.order).Finish();
    AddToDigest(operation.attrs, digester.AddText(operation.op));
    for (const Wire& input : operation.inputs) digester.AddDigest(Of(input));
    return digester.Finish();
  }

  std::map<const Operation*, Digest> digests_;
};

}  // namespace

absl::Status RefuseRecomputedSources(const Wire& y, std::span<const Wire> sources) {
  std::set<Wire::Key> source_keys;
  for (const Wire& source : sources) source_keys.insert(source.key());
  const auto is_source = [&](const Wire& wire) { return source_keys.contains(wire.key()); };
  const auto ends_the_gradient = [&](const Wire& wire) {
    return is_source(wire) || wire.source->op == "StopGradient";
  };
  const Ancestry path = FindAncestry({&y, 1}, {}, ends_the_gradient, Follow::kOperands);
  std::set<Wire::Key> reached;
  for (const Wire& wire : path.boundary) reached.insert(wire.key());

  // A source that `y` does use may have equals beside it, as a weight that starts at zero has.
  std::vector<Wire> unused;
  std::vector<Wire> variables;
  for (const Wire& source : sources) {
    if (source.source->op == "ReadVariableOp") {
      variables.push_back(source.source->inputs[0]);
    } else if (!reached.contains(source.key()) && !source.source->op.empty()) {
      unused.push_back(source);
    }
  }
  if (unused.empty() && variables.empty()) return absl::OkStatus();

  const Expressions expressions(Joined({y}, sources));
  std::vector<Wire> used = {y};
  for (const OperationPtr& step : path.operations) used = Joined(std::move(used), step->operands());
  absl::flat_hash_set<Digest> others;
  for (const Wire& wire : used) {
    if (!is_source(wire)) others.insert(expressions.Of(wire));
  }
  const auto is_used_otherwise = [&](const Wire& wire) {
    return others.contains(expressions.Of(wire));
  };
  if (std::ranges::any_of(variables, is_used_otherwise)) {
    return InvalidArgument(
        "Gradient: x is one Read of a variable, and y depends on another; read it once, and use "
        "that Expr for both");
  }
  if (std::ranges::any_of(unused, is_used_otherwise)) {
    return InvalidArgument(
        "Gradient: y does not depend on x itself, but on an equal expression that was written "
        "again; keep it in one Expr, and use that for both");
  }
  return absl::OkStatus();
}

}  // namespace muster::internal
