// gRPC's own health service starts threads that take turns at polling the network. That adds two
// wake-ups to every message of every other service.

#include <algorithm>
#include <utility>

#include "muster/proto/health.pb.h"
#include "muster/service/internal/doors.h"

namespace muster::internal {

Door MakeHealthDoor(std::vector<std::string> services) {
  using Probe = grpc::health::v1::Probe;
  Probe::descriptor();  // Links the descriptors that reflection serves.
  services.emplace_back();
  const auto method = [&](std::string name, bool watch) {
    const auto serve = [services, watch](Reader& in,
                                         const std::shared_ptr<ServerCall>& call) -> absl::Status {
      MUSTER_ASSIGN_OR_RETURN(const auto asked, in.Finish(in.TextOf(Probe::kServiceFieldNumber)));
      const bool known = std::ranges::find(services, asked) != services.end();
      if (!known && !watch) return NotFound("there is no service ", Quote(asked));
      MUSTER_ASSIGN_OR_RETURN(Rope answer, Encode([&](Writer& out) {
                                out.Number(Probe::Answer::kStatusFieldNumber,
                                           known ? Probe::SERVING : Probe::SERVICE_UNKNOWN);
                              }));
      // The answer never changes, so a watch lasts in silence until either end stops it.
      call->Send({std::move(answer)}, watch ? std::nullopt : std::optional(absl::OkStatus()));
      return absl::OkStatus();
    };
    return UnaryMethod(std::move(name), serve);
  };
  return {"grpc.health.v1.Health", {method("Check", false), method("Watch", true)}};
}

}  // namespace muster::internal
