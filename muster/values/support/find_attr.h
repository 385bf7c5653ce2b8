#pragma once

#include <string_view>

#include "muster/values/graph.h"

namespace muster::internal {

// An attribute of any kind of node. Null if it is absent, or is not a T.
template <typename T>
const T* FindAttr(const auto& node, std::string_view name) {
  const Attrs::const_iterator found = node.attrs.find(name);
  return found == node.attrs.end() ? nullptr : found->second.As<T>();
}

}  // namespace muster::internal
