// The flags that show what a command does.
#pragma once

#include <csignal>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "muster/tools/internal/command.h"

namespace muster::internal {

class MetricsServer;
struct ProcessStatus;

// Call it before any thread starts, so that all inherit the mask and only sigwait takes SIGINT and
// SIGTERM.
sigset_t BlockStopSignals();

class Observing {
 public:
  Observing();
  ~Observing();

  // The command's own flags, which must include all that name files, and then these.
  std::vector<Flag> After(std::vector<Flag> flags);

  // Call it before the work. It fails at once for a port that is taken, and for an output of the
  // command that could not be written or would destroy another file.
  absl::Status Start();

  // These do nothing without --metrics-port. Once WatchServer returns, the function that it was
  // given before is called no more.
  void LogMetricsAddress() const;
  void WatchServer(std::function<ProcessStatus()> read) const;

  bool is_tracing() const { return trace_path_.has_value(); }
  bool serves_metrics() const { return metrics_port_.has_value(); }

  // Writes the trace, and logs the time by op. Safe on any thread; only the first call does so.
  absl::Status Finish();

 private:
  absl::Status StartMetrics();

  std::vector<Flag> flags_;
  std::optional<std::string> trace_path_;
  std::string log_format_ = "text";
  std::optional<int64_t> metrics_port_;
  std::optional<std::string> metrics_host_;
  std::unique_ptr<MetricsServer> metrics_;

  std::mutex mutex_;
  bool owes_trace_ = false;
};

// The command with those flags. It writes its trace also if it fails, or a signal stops it.
// After a signal the process ends by that signal, as its parent expects.
std::unique_ptr<Command> Observed(std::unique_ptr<Command> command);

}  // namespace muster::internal
