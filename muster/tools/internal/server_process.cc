#include "muster/tools/internal/server_process.h"

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/rpc/support/drain.h"
#include "muster/rpc/support/health.h"
#include "muster/service/server.h"

namespace muster::internal {
namespace {

// Kubernetes's probes cannot use TLS, so this port has none. It serves nothing but health.
absl::StatusOr<std::unique_ptr<Listener>> ServeHealth(const std::string& beside, int port) {
  MUSTER_ASSIGN_OR_RETURN(const Address server, Address::Parse(beside));
  constexpr int kLongestProbe = 4096;
  return Listener::Start({.address = {server.is_unix() ? "localhost" : server.host, port},
                          .keepalive = ServerOptions().keepalive,
                          .max_message_bytes = kLongestProbe,
                          .for_monitoring = true},
                         {MakeHealthService({})});
}

}  // namespace

std::vector<Flag> ServerProcess::After(std::vector<Flag> flags) {
  const std::vector<Flag> own = {
      {"--health-port", &health_port_, "Also answer gRPC health checks on this port, without TLS",
       Flag::Range{0, 65535}},
      {"--drain-timeout", &drain_seconds_, "Seconds that running work has to finish after SIGTERM",
       Flag::Range{0, 86400}}};
  return observing_.After(Joined({std::move(flags), Grouped("Health and stopping", own)}));
}

absl::Status ServerProcess::Start() {
  stop_signals_ = BlockStopSignals();
  // A log whose reader has gone, or whose file has reached `ulimit -f`, is no reason to stop.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return observing_.Start();
}

absl::Status ServerProcess::ServeUntilStopped(const std::string& address,
                                              std::function<ProcessStatus()> status,
                                              absl::FunctionRef<void()> close) {
  std::unique_ptr<Listener> health;
  if (health_port_) {
    MUSTER_ASSIGN_OR_RETURN(health, ServeHealth(address, static_cast<int>(*health_port_)));
  }
  observing_.WatchServer(std::move(status));
  LogInfo("listening on ", address);
  if (health) LogInfo("health checks on ", health->address());
  observing_.LogMetricsAddress();

  int signal = 0;
  sigwait(&stop_signals_, &signal);
  if (signal == SIGTERM) Drain();
  observing_.WatchServer(nullptr);
  close();
  const absl::Status written = observing_.Finish();
  if (!written.ok()) Log(LogLevel::kError, FromAbsl(written.message()));
  // A kernel notices cancellation only when it ends, and there is nothing more to save.
  std::fflush(nullptr);
  std::_Exit(written.ok() ? 0 : 1);
}

void ServerProcess::Drain() const {
  BeginDrain();
  if (IsIdle()) return;
  LogInfo("draining for up to ", drain_seconds_, " s; running: ", RunningComputations());
  if (!AwaitIdle(absl::Seconds(drain_seconds_))) {
    LogWarning("handing back what is still running: ", RunningComputations());
    HandBackComputations();
    AwaitIdle(absl::Seconds(1));
  }
  // Closing a socket that has unread input discards what the kernel has yet to send.
  absl::SleepFor(absl::Milliseconds(100));
}

bool ServerProcess::AwaitIdle(absl::Duration longest) const {
  const timespec pause = absl::ToTimespec(absl::Milliseconds(10));
  for (const absl::Time deadline = absl::Now() + longest; !IsIdle();) {
    if (absl::Now() >= deadline || sigtimedwait(&stop_signals_, nullptr, &pause) > 0) return false;
  }
  return true;
}

}  // namespace muster::internal
