// What a caller is told when it has dialled the wrong kind of server.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "muster/rpc/support/transport.h"

namespace muster::internal {

// What a Muster server with these services is, and how it is used.
std::string ExplainKindOfServer(const std::vector<Service>& services);

// Other servers do not say what they are. Whether one has this method tells if it is TFF's worker.
// With an empty request the method changes nothing.
inline constexpr std::string_view kTffProbeMethod = "tensorflow_federated.v0.ExecutorGroup/Dispose";
std::string ExplainForeignServer(bool is_tff_worker);

}  // namespace muster::internal
