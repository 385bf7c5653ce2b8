#include "muster/kernels/support/handles.h"

#include <algorithm>

#include "muster/engine/support/device.h"
#include "muster/engine/support/resource_names.h"

namespace muster::internal {
namespace {

// How the keys of a container's objects start.
std::string KeyPrefix(std::string_view container) {
  return Concat(container.size(), ":", container);
}

}  // namespace

ResourceName::ResourceName(NodeInfo& node, std::string_view kind) : label_(node.name()) {
  const auto shared = node.Get<std::string>("shared_name", "");
  if (shared == kAnonymousName || node.op().starts_with("Anonymous") ||
      node.op() == "TemporaryVariable") {
    return;
  }
  if (!shared.empty()) label_ = shared;
  // TensorFlow's older ops take the node's name as the shared name.
  const bool named = !shared.empty() || node.op().starts_with("Variable") ||
                     node.Get("use_node_name_sharing", false);
  const auto container = node.Get<std::string>("container", "");
  if (container != kPerCallContainer) scope_ = named ? Scope::kShared : Scope::kSession;
  key_ = Concat(KeyPrefix(container), kind, named ? '=' : '@', label_);
}

Resources& ResourceName::Home(RunContext& run) const {
  if (scope_ == Scope::kCall) return run.own_resources;
  return scope_ == Scope::kSession ? SessionResources(run) : run.resources();
}

Resources& SessionResources(RunContext& run) {
  return run.site.device != nullptr ? run.site.device->session_resources : run.resources();
}

void NamedObject::Destroy(RunContext& run) {
  for (Resources* const home : {&run.own_resources, &SessionResources(run), &run.resources()}) {
    home->EraseIf([&](std::string_view /*name*/, Object& object) {
      if (&object == this) destroyed_ = true;
      return &object == this;
    });
  }
}

void EraseContainers(Resources& resources, std::span<const std::string> containers) {
  std::vector<std::string> prefixes;
  for (const std::string& container : containers) prefixes.push_back(KeyPrefix(container));
  if (prefixes.empty()) prefixes.push_back(KeyPrefix(""));
  resources.EraseIf([&](std::string_view key, Object& /*object*/) {
    return std::ranges::any_of(prefixes,
                               [&](const std::string& prefix) { return key.starts_with(prefix); });
  });
}

}  // namespace muster::internal
