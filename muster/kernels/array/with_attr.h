#pragma once

#include <optional>
#include <string_view>
#include <type_traits>

#include "muster/engine/kernel.h"

namespace muster::internal {

// The factory of an op with one attribute, which is read at load and passed to `run`. Without a
// fallback, the node must have it.
template <typename Parameter, typename T = std::remove_cvref_t<Parameter>>
KernelFactory WithAttr(absl::Status (*run)(KernelContext&, Parameter), std::string_view attr,
                       std::type_identity_t<std::optional<T>> fallback = std::nullopt) {
  return [=](NodeInfo& node) -> absl::StatusOr<Kernel> {
    const T value = fallback ? node.Get<T>(attr, *fallback) : node.Get<T>(attr);
    return [run, value](KernelContext& context) { return run(context, value); };
  };
}

}  // namespace muster::internal
