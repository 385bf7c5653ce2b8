#include "muster/tools/internal/observing.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <thread>
#include <utility>

#include "muster/base/internal/log.h"
#include "muster/base/internal/timeline.h"
#include "muster/base/status.h"
#include "muster/tools/internal/flag_values.h"
#include "muster/tools/internal/metrics_server.h"
#include "muster/tools/internal/trace_file.h"

namespace muster::internal {
namespace {

absl::Status CannotWrite(const std::string& path) {
  return FailedPrecondition("cannot write the trace ", Quote(path), ": ",
                            std::generic_category().message(errno));
}

class ObservedCommand final : public Command {
 public:
  explicit ObservedCommand(std::unique_ptr<Command> command) : command_(std::move(command)) {}

  std::vector<Flag> Flags() override { return observing_->After(command_->Flags()); }

  absl::Status Run() override {
    // The first process of a container ignores the signals that it does not handle.
    if (observing_->is_tracing() || getpid() == 1) FinishOnSignal();
    MUSTER_RETURN_IF_ERROR(observing_->Start());
    observing_->LogMetricsAddress();
    absl::Status status = command_->Run();
    status.Update(observing_->Finish());
    return status;
  }

 private:
  void FinishOnSignal() const {
    std::thread([observing = observing_, signals = BlockStopSignals()] {
      int signal = 0;
      sigwait(&signals, &signal);
      // A second signal ends the process without its trace.
      pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
      const absl::Status written = observing->Finish();
      if (!written.ok()) Log(LogLevel::kError, FromAbsl(written.message()));
      std::raise(signal);
      constexpr int kKilledBySignal = 128;
      std::_Exit(kKilledBySignal + signal);
    }).detach();
  }

  const std::unique_ptr<Command> command_;
  const std::shared_ptr<Observing> observing_ = std::make_shared<Observing>();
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
  flags.insert(
      flags.end(),
      {{"--trace", &trace_path_,
        "At the end, write a timeline for Perfetto to this file, and log the time by op"},
       {"--log-format", &log_format_, "text, or json for one object a line"},
       {"--metrics-port", &metrics_port_,
        "Serve Prometheus metrics on this port; 0 takes any free one", Flag::Range{0, 65535}},
       {"--metrics-listen", &metrics_host_,
        "The host or IP address for that; by default localhost. Anyone who can reach it may read "
        "them"}});
  return flags;
}

absl::Status Observing::Start() {
  if (log_format_ != "text" && log_format_ != "json") {
    return InvalidArgument("--log-format is text or json, and not ", Quote(log_format_));
  }
  if (log_format_ == "json") LogAsJson();
  MUSTER_RETURN_IF_ERROR(StartMetrics());
  if (trace_path_) {
    const std::lock_guard lock(mutex_);
    trace_file_ = std::fopen(trace_path_->c_str(), "we");
    if (trace_file_ == nullptr) return CannotWrite(*trace_path_);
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
  std::FILE* const file = std::exchange(trace_file_, nullptr);
  if (file == nullptr) return absl::OkStatus();
  const Timeline& timeline = *Timeline::OfProcess();
  Timeline::Contents contents = timeline.Read();
  for (const std::string& line : SummariseOps(contents)) LogInfo(line);
  const std::string dropped =
      contents.dropped == 0 ? "" : Concat("; ", contents.dropped, " later ones did not fit");
  const std::string report =
      Concat("wrote ", contents.spans.size(), " spans to ", Quote(*trace_path_), dropped);
  WriteTrace(std::move(contents), timeline.start(), "muster", file);
  const bool failed = std::ferror(file) != 0;
  if (std::fclose(file) != 0 || failed) return CannotWrite(*trace_path_);
  LogInfo(report);
  return absl::OkStatus();
}

std::unique_ptr<Command> Observed(std::unique_ptr<Command> command) {
  return std::make_unique<ObservedCommand>(std::move(command));
}

}  // namespace muster::internal
