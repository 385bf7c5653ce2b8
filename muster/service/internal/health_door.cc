// gRPC's own health service starts threads that take turns at polling the network. That adds two
// wake-ups to every message of every other service.

#include <algorithm>
#include <utility>

#include "muster/proto/health.pb.h"
#include "muster/service/internal/doors.h"
#include "muster/service/internal/drain.h"

namespace muster::internal {
namespace {

using Probe = grpc::health::v1::Probe;

void SendStatus(ServerCall& call, Probe::Status status, std::optional<absl::Status> end) {
  absl::StatusOr<Rope> answer =
      Encode([&](Writer& out) { out.Number(Probe::Answer::kStatusFieldNumber, status); });
  answer.ok() ? call.Send({*std::move(answer)}, std::move(end)) : call.End(answer.status());
}

// Tells a watcher when the process begins to drain. It lasts as long as the call does.
void Watch(const std::shared_ptr<ServerCall>& call) {
  struct Registrations {
    CancelRegistration on_drain;
    CancelRegistration on_over;
  };
  const auto held = std::make_shared<Registrations>();
  held->on_drain = Draining().OnCancel([weak = std::weak_ptr(call)] {
    if (const auto live = weak.lock()) SendStatus(*live, Probe::NOT_SERVING, std::nullopt);
  });
  held->on_over = call->over().OnCancel([held] {});
}

}  // namespace

Door MakeHealthDoor(std::vector<std::string> services) {
  Probe::descriptor();  // Links the descriptors that reflection serves.
  services.emplace_back();
  const auto method = [&](std::string name, bool watch) {
    const auto serve = [services, watch](Reader& in,
                                         const std::shared_ptr<ServerCall>& call) -> absl::Status {
      MUSTER_ASSIGN_OR_RETURN(const auto asked, in.Finish(in.TextOf(Probe::kServiceFieldNumber)));
      const bool known = std::ranges::find(services, asked) != services.end();
      if (!known && !watch) return NotFound("there is no service ", Quote(asked));
      Probe::Status status = Draining().cancelled() ? Probe::NOT_SERVING : Probe::SERVING;
      if (!known) status = Probe::SERVICE_UNKNOWN;
      SendStatus(*call, status, watch ? std::nullopt : std::optional(absl::OkStatus()));
      if (watch && status == Probe::SERVING) Watch(call);
      return absl::OkStatus();
    };
    return UnaryMethod(std::move(name), serve);
  };
  return {"grpc.health.v1.Health", {method("Check", false), method("Watch", true)}};
}

}  // namespace muster::internal
