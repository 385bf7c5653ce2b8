// Leaves that only hand back a part of their argument, as `clients_value.field` does.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "muster/values/value.h"

namespace muster::internal {

class LeafSelection {
 public:
  // For a leaf whose plan has no instruction. Nothing unless its result is one part of its
  // parameter, and both are typed tuples or tensors.
  static std::optional<LeafSelection> Find(const Computation::Leaf& leaf, const Type& function);

  // That part. Null unless the argument fits the parameter, and the part has all its names.
  const Value* Select(const Value& argument) const;

 private:
  Type parameter_;
  std::vector<size_t> path_;
};

}  // namespace muster::internal
