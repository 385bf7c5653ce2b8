// The ops that shape a graph, which the compiler knows by name.
#pragma once

#include <string_view>

#include "muster/engine/op_table.h"

namespace muster::internal {

// A raised loop. Its attribute "loop" is a variant that holds a Loop.
inline constexpr std::string_view kLoopOp = "_MusterLoop";

// A tensor on a branch that was not taken is missing. Most nodes are skipped if an input is, but
// these run.
inline bool AcceptsMissingInputs(std::string_view op) {
  return op == "Merge" || op == "ControlTrigger" || op == kLoopOp;
}

// These may leave outputs missing, though they ran.
inline bool MayOmitOutputs(std::string_view op) {
  return op == "Switch" || op == "_SwitchN" || AcceptsMissingInputs(op);
}

// These give their inputs as their outputs, and do nothing else.
bool IsIdentity(std::string_view op);

void AddStructuralOps(OpTable& ops);

}  // namespace muster::internal
