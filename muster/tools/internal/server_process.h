// The life of a command that serves until a signal stops it.
#pragma once

#include <csignal>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "muster/service/support/process_status.h"
#include "muster/tools/internal/command.h"
#include "muster/tools/internal/observing.h"

namespace muster::internal {

class ServerProcess {
 public:
  // The command's own flags, and then those for probing, stopping and observing it.
  std::vector<Flag> After(std::vector<Flag> flags);

  // Call it first, before any thread starts.
  absl::Status Start();

  // Logs the address, and waits for a signal; after SIGTERM it drains. Then it calls `close`, which
  // stops the server, and ends the process. It returns only if it could not begin.
  absl::Status ServeUntilStopped(const std::string& address, std::function<ProcessStatus()> status,
                                 absl::FunctionRef<void()> close);

 private:
  void Drain() const;

  // Whether the process became idle in time. A further signal ends the wait.
  bool AwaitIdle(absl::Duration longest) const;

  Observing observing_;
  std::optional<int64_t> health_port_;
  double drain_seconds_ = 5;
  sigset_t stop_signals_{};
};

}  // namespace muster::internal
