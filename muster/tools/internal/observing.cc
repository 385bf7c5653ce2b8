#include "muster/tools/internal/observing.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/files/output_file.h"
#include "muster/base/support/log.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/base/support/timeline.h"
#include "muster/tools/flags/file_flags.h"
#include "muster/tools/flags/flag_values.h"
#include "muster/tools/internal/metrics_server.h"
#include "muster/tools/internal/trace_file.h"

namespace muster::internal {
namespace {

// Goes on to the signal's default action.
[[noreturn]] void EndBy(int signal) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, signal);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::fflush(stdout);
  std::raise(signal);
  constexpr int kKilledBySignal = 128;
  std::_Exit(kKilledBySignal + signal);
}

void LogFailure(const absl::Status& status) {
  if (!status.ok()) Log(LogLevel::kError, FromAbsl(status.message()));
}

class ObservedCommand final : public Command {
 public:
  explicit ObservedCommand(std::unique_ptr<Command> command) {
    shared_->command = std::move(command);
  }

  std::vector<Flag> Flags() override { return shared_->observing.After(shared_->command->Flags()); }

  absl::Status Run() override {
    Observing& observing = shared_->observing;
    if (shared_->command->IsPrivate() && (observing.is_tracing() || observing.serves_metrics())) {
      return InvalidArgument("--trace and --metrics-port would show the cohorts of a private run");
    }
    // The first process of a container ignores the signals that it does not handle.
    if (observing.is_tracing() || shared_->command->SavesOnSignal() || getpid() == 1) {
      StartThread([shared = shared_, signals = BlockStopSignals()] {
        AwaitSignal(*shared, signals);
      }).detach();
    }
    MUSTER_RETURN_IF_ERROR(observing.Start());
    observing.LogMetricsAddress();
    absl::Status status = shared_->command->Run();
    status.Update(observing.Finish());
    if (shared_->signal == 0) return status;
    LogFailure(status);
    EndBy(shared_->signal);
  }

 private:
  // The thread that waits for a signal may outlive this object.
  struct Shared {
    std::unique_ptr<Command> command;
    Observing observing;
    std::atomic<int> signal = 0;
  };

  static void AwaitSignal(Shared& shared, sigset_t signals) {
    int signal = 0;
    sigwait(&signals, &signal);
    // From here on, a second signal ends the process at once.
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    // Ctrl-C also ends the reader of a pipeline, and a last line to it must not cost the files.
    std::signal(SIGPIPE, SIG_IGN);
    shared.signal = signal;
    if (shared.command->Interrupt()) {
      // Only this thread takes the second signal, so it has to stay until Run ends the process.
      while (true) pause();
    }
    LogFailure(shared.observing.Finish());
    EndBy(signal);
  }

  const std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace

sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

Observing::Observing() = default;
Observing::~Observing() = default;

std::vector<Flag> Observing::After(std::vector<Flag> flags) {
  const std::vector<Flag> own = {
      {"--trace", &trace_path_,
       "At the end, write a timeline for Perfetto to this file, and log the time by op"},
      {"--log-format", &log_format_, "text, or json for one object a line"},
      {"--metrics-port", &metrics_port_,
       "Serve Prometheus metrics on this port; 0 takes any free one", Flag::Range{0, 65535}},
      {"--metrics-listen", &metrics_host_,
       "The host or IP address for that; by default localhost. Anyone who can reach it may read "
       "them"}};
  flags_ = Joined({std::move(flags), Grouped("Logs, traces and metrics", own)});
  return flags_;
}

absl::Status Observing::Start() {
  if (log_format_ != "text" && log_format_ != "json") {
    return InvalidArgument("--log-format is text or json, and not ", Quote(log_format_));
  }
  if (log_format_ == "json") LogAsJson();
  MUSTER_RETURN_IF_ERROR(CheckFileFlags(flags_));
  MUSTER_RETURN_IF_ERROR(StartMetrics());
  if (trace_path_) {
    if (trace_path_->empty()) return InvalidArgument("--trace needs the name of a file");
    const std::lock_guard lock(mutex_);
    owes_trace_ = true;
    Timeline::StartOfProcess();
  }
  return absl::OkStatus();
}

absl::Status Observing::StartMetrics() {
  if (!metrics_port_) {
    return metrics_host_ ? InvalidArgument("--metrics-listen needs --metrics-port")
                         : absl::OkStatus();
  }
  const std::string host = metrics_host_.value_or("localhost");
  const absl::StatusOr<Address> address = Address::Parse(WithPort(host, *metrics_port_));
  if (!address.ok() || address->is_unix()) {
    return InvalidArgument("--metrics-listen is a host or an IP address, and not ", Quote(host));
  }
  MUSTER_ASSIGN_OR_RETURN(metrics_, MetricsServer::Start(*address));
  return absl::OkStatus();
}

void Observing::LogMetricsAddress() const {
  if (metrics_) LogInfo("metrics on http://", metrics_->address(), "/metrics");
}

void Observing::WatchServer(std::function<ProcessStatus()> read) const {
  if (metrics_) metrics_->WatchServer(std::move(read));
}

absl::Status Observing::Finish() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(owes_trace_, false)) return absl::OkStatus();
  const Timeline& timeline = *Timeline::OfProcess();
  Timeline::Contents contents = timeline.Read();
  for (const std::string& line : SummariseOps(contents)) LogInfo(line);
  const std::string dropped =
      contents.dropped == 0 ? "" : Concat("; ", contents.dropped, " later ones did not fit");
  const std::string report =
      Concat("wrote ", contents.spans.size(), " spans to ", Quote(*trace_path_), dropped);
  MUSTER_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(*trace_path_));
  WriteTrace(std::move(contents), timeline.start(), "muster", file.stream());
  MUSTER_RETURN_IF_ERROR(std::move(file).Commit(Durability::kOnDisk));
  LogInfo(report);
  return absl::OkStatus();
}

std::unique_ptr<Command> Observed(std::unique_ptr<Command> command) {
  return std::make_unique<ObservedCommand>(std::move(command));
}

}  // namespace muster::internal
