// gRPC's own health service starts threads that take turns at polling the network. That adds two
// wake-ups to every message of every other service.

#include "muster/rpc/support/health.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "muster/proto/support/health.fields.h"
#include "muster/rpc/support/drain.h"
#include "muster/rpc/support/unary_method.h"

namespace muster::internal {
namespace {

using Probe = grpc_health_v1::Probe;

void SendStatus(ServerCall& call, Probe::Status status, std::optional<absl::Status> end) {
  absl::StatusOr<Rope> answer =
      Encode([&](Writer& out) { out.Number(Probe::Answer::kStatusFieldNumber, status); });
  answer.ok() ? call.Send({*std::move(answer)}, std::move(end)) : call.End(answer.status());
}

// The process's health, and the calls that watch it. Messages are sent under the lock, so that a
// watcher gets each change once and in order.
class Health {
 public:
  static Health& Get() {
    static auto* const health = new Health;
    return *health;
  }

  Probe::Status status() {
    const std::lock_guard lock(mutex_);
    return Current();
  }

  void AddStalledPorts(int count) {
    const std::lock_guard lock(mutex_);
    stalled_ports_ += count;
    Announce();
  }

  void Watch(const std::shared_ptr<ServerCall>& call) {
    {
      const std::lock_guard lock(mutex_);
      Announce();
      watchers_[call];
      SendStatus(*call, announced_, std::nullopt);
    }
    CancelRegistration on_over = call->over().OnCancel([this, call] {
      std::unique_lock lock(mutex_);
      const auto removed = watchers_.extract(call);
      lock.unlock();
    });
    const std::lock_guard lock(mutex_);
    if (const auto found = watchers_.find(call); found != watchers_.end()) {
      found->second = std::move(on_over);
    }
  }

 private:
  Probe::Status Current() const {
    return stalled_ports_ > 0 || Draining().cancelled() ? Probe::NOT_SERVING : Probe::SERVING;
  }

  void Announce() {
    const Probe::Status status = Current();
    if (std::exchange(announced_, status) == status) return;
    for (const auto& [call, on_over] : watchers_) SendStatus(*call, status, std::nullopt);
  }

  std::mutex mutex_;
  int stalled_ports_ = 0;
  Probe::Status announced_ = Probe::SERVING;
  std::map<std::shared_ptr<ServerCall>, CancelRegistration> watchers_;
  const CancelRegistration on_drain_ = Draining().OnCancel([this] {
    const std::lock_guard lock(mutex_);
    Announce();
  });
};

}  // namespace

void NotePortStalled() { Health::Get().AddStalledPorts(1); }
void NotePortResumed() { Health::Get().AddStalledPorts(-1); }

Service MakeHealthService(std::vector<std::string> services) {
  services.emplace_back();
  const auto method = [&](std::string name, bool watch) {
    const auto serve = [services, watch](Reader& in,
                                         const std::shared_ptr<ServerCall>& call) -> absl::Status {
      MUSTER_ASSIGN_OR_RETURN(const auto asked, in.Finish(in.TextOf(Probe::kServiceFieldNumber)));
      const bool known = std::ranges::find(services, asked) != services.end();
      if (!known && !watch) return NotFound("there is no service ", Quote(asked));
      if (!known) {
        SendStatus(*call, Probe::SERVICE_UNKNOWN, std::nullopt);
      } else if (watch) {
        Health::Get().Watch(call);
      } else {
        SendStatus(*call, Health::Get().status(), absl::OkStatus());
      }
      return absl::OkStatus();
    };
    return UnaryMethod(std::move(name), serve);
  };
  return {"grpc.health.v1.Health", {method("Check", false), method("Watch", true)}};
}

}  // namespace muster::internal
