#include "muster/cluster/placement/op_traits.h"

#include <algorithm>

#include "muster/engine/support/structural_ops.h"

namespace muster::cluster::internal {
namespace {

bool NamesFunction(const Attr& attr) {
  const auto* const list = attr.As<std::vector<Attr>>();
  return (list != nullptr && !list->empty() ? list->front() : attr).As<FunctionName>() != nullptr;
}

}  // namespace

Tie TieMadeBy(std::string_view op, const OpTable& ops) {
  const OpOutput output = ops.TraitsOf(op).output;
  if (output == OpOutput::kTensor) return Tie::kNone;
  return output == OpOutput::kDataset ? Tie::kDataset : Tie::kResource;
}

bool GivesReference(std::string_view op, const OpTable& ops) {
  return ops.TraitsOf(op).output == OpOutput::kReference;
}

bool PassesOn(std::string_view op, int output) {
  if (op == "Switch" || op == "_SwitchN") return true;
  return output == 0 && (IsIdentity(op) || op == "Enter" || op == "Exit" || op == "Merge" ||
                         op == "NextIteration");
}

bool HoldsState(std::string_view op, const OpTable& ops) {
  const OpTraits& traits = ops.TraitsOf(op);
  // An op that takes a reference gives back that of another node.
  if (traits.output == OpOutput::kReference) return traits.reference_inputs.empty();
  return traits.output == OpOutput::kResource || traits.output == OpOutput::kSharedResource;
}

bool RunsFunctions(const Attrs& attrs) {
  return std::ranges::any_of(attrs, [](const auto& entry) {
    return !entry.first.starts_with('_') && NamesFunction(entry.second);
  });
}

bool IsBrief(std::string_view op, const OpTable& ops) {
  const OpTraits& traits = ops.TraitsOf(op);
  return traits.duration == OpDuration::kBrief ||
         (traits.pure() && traits.duration == OpDuration::kUnstated);
}

bool MayWait(std::string_view op, const OpTable& ops) {
  return !IsBrief(op, ops) && TieMadeBy(op, ops) == Tie::kNone;
}

}  // namespace muster::cluster::internal
