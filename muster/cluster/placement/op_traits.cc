#include "muster/cluster/placement/op_traits.h"

#include <algorithm>

#include "muster/engine/internal/op_names.h"
#include "muster/engine/support/structural_ops.h"
#include "muster/kernels/state/references.h"

namespace muster::cluster::internal {
namespace {

bool NamesFunction(const Attr& attr) {
  const auto* const list = attr.As<std::vector<Attr>>();
  return (list != nullptr && !list->empty() ? list->front() : attr).As<FunctionName>() != nullptr;
}

}  // namespace

Tie TieMadeBy(std::string_view op, const OpTable& ops) {
  const Op* const found = ops.Find(op);
  if (found == nullptr || found->traits.pure() || found->outputs.empty()) {
    return Tie::kNone;
  }
  if (PassesReference(op)) return Tie::kResource;
  const std::string& output = found->outputs[0].name;
  const bool is_handle =
      output == "resource" || (output.ends_with("handle") && output != "string_handle");
  if (!is_handle || HasAnyOf(op, {"TensorList"})) return Tie::kNone;
  return HasAnyOf(op, {"Dataset"}) ? Tie::kDataset : Tie::kResource;
}

bool PassesOn(std::string_view op, int output) {
  if (op == "Switch" || op == "_SwitchN") return true;
  return output == 0 && (IsIdentity(op) || op == "Enter" || op == "Exit" || op == "Merge" ||
                         op == "NextIteration");
}

bool HoldsState(std::string_view op, const OpTable& ops) {
  return TieMadeBy(op, ops) == Tie::kResource && !TakesReference(op, 0) &&
         !op.starts_with("Anonymous") && !op.starts_with("Dummy");
}

bool RunsFunctions(const Attrs& attrs) {
  return std::ranges::any_of(attrs, [](const auto& entry) {
    return !entry.first.starts_with('_') && NamesFunction(entry.second);
  });
}

bool IsBrief(std::string_view op, const OpTable& ops) {
  const Op* const found = ops.Find(op);
  if (found == nullptr) return false;
  if (found->traits.pure() || PassesReference(op)) return true;
  return !HasAnyOf(op, {"Queue", "Dataset", "Accumulator"}) &&
         HasAnyOf(op, {"Variable", "VarHandle", "VarIsInitialized", "Resource", "Random",
                       "TruncatedNormal", "Switch", "Merge", "Assert", "Placeholder"});
}

bool MayWait(std::string_view op, const OpTable& ops) {
  return !IsBrief(op, ops) && TieMadeBy(op, ops) == Tie::kNone;
}

}  // namespace muster::cluster::internal
