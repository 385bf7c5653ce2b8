#include "muster/rpc/internal/server_kinds.h"

#include <algorithm>

namespace muster::internal {

std::string ExplainKindOfServer(const std::vector<Service>& services) {
  const auto serves = [&](std::string_view service) {
    return std::ranges::find(services, service, &Service::name) != services.end();
  };
  if (serves("muster.v1.ExecutorService")) {
    return "it is a Muster worker, for --remote and --workers; `muster call` needs a function "
           "server, which `muster serve` starts";
  }
  if (serves("muster.v1.FunctionService")) {
    return "it is a Muster function server, for `muster call`; --remote and --workers need a "
           "worker, which `muster worker` starts";
  }
  if (serves("muster.v1.SiteService")) {
    return "it is a Muster coordinator, which only `muster site --join` dials";
  }
  return "it is the --health-port of a Muster server; use that server's --port";
}

std::string ExplainForeignServer(bool is_tff_worker) {
  if (!is_tff_worker) return "it is a gRPC server, but neither Muster's nor TFF's";
  return "it is TFF's own worker, which is not Muster's and cannot join a pool; use --remote with "
         "--mode tff (in C++, RemoteMode::kTff)";
}

}  // namespace muster::internal
