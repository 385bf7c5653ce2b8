#pragma once

#include <string>

#include "muster/base/status.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// What a variable's resource tensor refers to. Copy-on-write: a read shares `value`, and an update
// works in place once the readers have let go.
struct Variable final : Object {
  std::string name;
  Tensor value;  // Not valid() until it is assigned.
};

// The variable behind a handle. Fails with FAILED_PRECONDITION if it has no value yet.
inline absl::StatusOr<Variable*> InitializedVariable(const Tensor& handle) {
  auto* const variable = handle.object<Variable>();
  if (variable == nullptr) return InvalidArgument("expected a variable, got ", handle.TypeString());
  if (!variable->value.valid()) {
    return FailedPrecondition("the variable ", Quote(variable->name), " is not initialised");
  }
  return variable;
}

}  // namespace muster::internal
