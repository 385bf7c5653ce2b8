#include "muster/kernels/state/handles.h"

namespace muster::internal {

ResourceName::ResourceName(NodeInfo& node, std::string_view kind) : label_(node.name()) {
  constexpr std::string_view kAnonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
  const auto shared = node.Get<std::string>("shared_name", "");
  if (shared == kAnonymous || node.op().starts_with("Anonymous")) return;
  if (!shared.empty()) label_ = shared;
  // TensorFlow's older ops take the node's name as the shared name.
  const bool named =
      !shared.empty() || node.op() == "VariableV2" || node.Get("use_node_name_sharing", false);
  const auto container = node.Get<std::string>("container", "");
  key_ = Concat(label_, named ? '\0' : '\1', container, '\0', kind);
}

}  // namespace muster::internal
