#include <algorithm>
#include <cmath>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/base/support/escape.h"
#include "muster/rpc/support/host_lookup.h"
#include "muster/service/support/connect_options.h"
#include "muster/service/support/process_status.h"
#include "muster/tools/commands/commands.h"
#include "muster/tools/flags/flag_values.h"
#include "muster/tools/flags/tls_flags.h"
#include "muster/tools/internal/json_output.h"

namespace muster::internal {
namespace {

using Row = std::vector<std::string>;

const char* StateOf(const ProcessStatus& status) {
  return status.draining ? "draining" : "serving";
}

// A faulty server could send NaN, or a time too large to format.
double Seconds(double seconds) { return seconds > 0 ? std::min(seconds, 1e12) : 0; }

Row RowOf(const std::string& address, const ProcessStatus& status) {
  return {address,
          StateOf(status),
          EscapeForOneLine(status.version),
          absl::FormatDuration(absl::Seconds(std::round(Seconds(status.uptime_seconds)))),
          Concat(status.sessions),
          Concat(status.values),
          Concat(status.running_computations),
          Concat(status.busy_threads, "/", status.threads),
          Concat(status.queued_tasks),
          absl::StrFormat("%.1fMiB", static_cast<double>(status.resident_bytes) / (1 << 20)),
          status.numerics.empty() ? "-" : EscapeForOneLine(status.numerics)};
}

void PrintTable(std::vector<Row> rows) {
  if (rows.empty()) return;
  rows.insert(rows.begin(), {"ADDRESS", "STATE", "VERSION", "UPTIME", "SESSIONS", "VALUES",
                             "RUNNING", "LOAD", "QUEUED", "MEMORY", "NUMERICS"});
  for (size_t column = 0; column + 1 < rows[0].size(); ++column) {
    size_t width = 0;
    for (const Row& row : rows) width = std::max(width, row[column].size());
    for (Row& row : rows) row[column].resize(width, ' ');
  }
  for (const Row& row : rows) std::puts(Join(row, "  ").c_str());
}

OutputJson JsonOf(const std::string& address, const absl::StatusOr<ProcessStatus>& status) {
  if (!status.ok()) {
    return {{"address", EscapeForOneLine(address)},
            {"error", EscapeForOneLine(FromAbsl(status.status().message()))}};
  }
  return {{"address", EscapeForOneLine(address)},
          {"state", StateOf(*status)},
          {"version", EscapeForOneLine(status->version)},
          {"numerics", EscapeForOneLine(status->numerics)},
          {"uptime_seconds", JsonNumber(Seconds(status->uptime_seconds))},
          {"sessions", status->sessions},
          {"values", status->values},
          {"value_bytes", status->value_bytes},
          {"running_computations", status->running_computations},
          {"threads", status->threads},
          {"busy_threads", status->busy_threads},
          {"queued_tasks", status->queued_tasks},
          {"cpu_seconds", JsonNumber(Seconds(status->cpu_seconds))},
          {"resident_bytes", status->resident_bytes},
          {"memory_limit_bytes", status->memory_limit_bytes}};
}

class StatusCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    return tls_.After({
        {"ADDRESS", &addresses_,
         "HOST:PORT or unix:PATH. A name with several IP addresses is several servers"},
        {"--json", &json_, "Print one JSON object a server"},
        {"--timeout", &timeout_seconds_, "Seconds to wait for the answers", {{0.1, 86400}}},
    });
  }

  absl::Status Run() override {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<ConnectOptions> servers, FindServers());
    const absl::Time deadline = absl::Now() + absl::Seconds(timeout_seconds_);
    std::vector<Pending<ProcessStatus>> answers;
    for (const ConnectOptions& server : servers) answers.push_back(AskForStatus(server, deadline));

    std::vector<Row> rows;
    std::vector<std::string> failures;
    for (size_t i = 0; i < servers.size(); ++i) {
      const std::string address = servers[i].address.ToString();
      const absl::StatusOr<ProcessStatus> status = std::move(answers[i]).Wait();
      if (json_) std::puts(JsonOf(address, status).dump().c_str());
      if (!json_ && status.ok()) rows.push_back(RowOf(address, *status));
      if (!status.ok()) failures.push_back(Concat(address, ": ", status.status().message()));
    }
    PrintTable(std::move(rows));
    if (failures.empty()) return absl::OkStatus();
    std::fflush(stdout);
    return Error(absl::StatusCode::kUnavailable, "no status from ", Join(failures, "; "));
  }

 private:
  absl::StatusOr<std::vector<ConnectOptions>> FindServers() const {
    std::vector<ConnectOptions> servers;
    // With commas too, so that the value of --workers can be pasted.
    for (const std::string& address : SplitList(Join(addresses_, ","))) {
      MUSTER_ASSIGN_OR_RETURN(const ConnectOptions given,
                              ToConnectOptions(address, {.tls = tls_.Get()}));
      std::set<std::string> hosts;
      if (HasName(given.address)) hosts = LookUpHosts(given.address.host);
      if (hosts.empty()) hosts = {given.address.host};
      for (const std::string& host : hosts) servers.emplace_back(given).address.host = host;
    }
    if (servers.empty()) return InvalidArgument("no address was given");
    return servers;
  }

  std::vector<std::string> addresses_;
  bool json_ = false;
  double timeout_seconds_ = 5;
  TlsFlags tls_;
};

}  // namespace

std::unique_ptr<Command> MakeStatusCommand() { return std::make_unique<StatusCommand>(); }

}  // namespace muster::internal
