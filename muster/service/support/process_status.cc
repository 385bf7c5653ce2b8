#include "muster/service/support/process_status.h"

#include <unistd.h>

#include <chrono>
#include <ctime>
#include <fstream>
#include <utility>

#include "muster/base/scheduler.h"
#include "muster/base/support/counters.h"
#include "muster/base/support/system/memory_limit.h"
#include "muster/kernels/numerics.h"
#include "muster/proto/status.fields.h"
#include "muster/rpc/support/drain.h"
#include "muster/rpc/support/unary_method.h"

namespace muster::internal {
namespace {

using Clock = std::chrono::steady_clock;
using Wire = v1::ProcessStatus;

constexpr std::string_view kService = "muster.v1.StatusService";
constexpr std::string_view kMethod = "GetStatus";

constexpr std::pair<int, uint64_t ProcessStatus::*> kCounts[] = {
    {Wire::kSessionsFieldNumber, &ProcessStatus::sessions},
    {Wire::kValuesFieldNumber, &ProcessStatus::values},
    {Wire::kValueBytesFieldNumber, &ProcessStatus::value_bytes},
    {Wire::kMemoryLimitBytesFieldNumber, &ProcessStatus::memory_limit_bytes},
    {Wire::kRunningComputationsFieldNumber, &ProcessStatus::running_computations},
    {Wire::kThreadsFieldNumber, &ProcessStatus::threads},
    {Wire::kBusyThreadsFieldNumber, &ProcessStatus::busy_threads},
    {Wire::kQueuedTasksFieldNumber, &ProcessStatus::queued_tasks},
    {Wire::kResidentBytesFieldNumber, &ProcessStatus::resident_bytes}};

const Clock::time_point process_start = Clock::now();

uint64_t ResidentBytes() {
  uint64_t mapped_pages = 0;
  uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

void WriteStatus(Writer& out, const ProcessStatus& status) {
  out.Text(Wire::kVersionFieldNumber, status.version);
  out.Text(Wire::kNumericsFieldNumber, status.numerics);
  out.Double(Wire::kUptimeSecondsFieldNumber, status.uptime_seconds);
  out.Number(Wire::kDrainingFieldNumber, status.draining ? 1 : 0);
  out.Double(Wire::kCpuSecondsFieldNumber, status.cpu_seconds);
  for (const auto& [field, count] : kCounts) out.Number(field, status.*count);
}

ProcessStatus ReadStatus(Reader& in) {
  ProcessStatus status;
  for (const int field : in.Fields()) {
    if (field == Wire::kVersionFieldNumber) status.version = in.Text();
    if (field == Wire::kNumericsFieldNumber) status.numerics = in.Text();
    if (field == Wire::kUptimeSecondsFieldNumber) status.uptime_seconds = in.Double();
    if (field == Wire::kDrainingFieldNumber) status.draining = in.Bool();
    if (field == Wire::kCpuSecondsFieldNumber) status.cpu_seconds = in.Double();
    for (const auto& [number, count] : kCounts) {
      if (field == number) status.*count = in.Unsigned();
    }
  }
  return status;
}

}  // namespace

ProcessStatus ReadProcessStatus(const Server::Stats& server, const EngineOptions& engine) {
  const Scheduler& scheduler = *(engine.scheduler ? engine.scheduler : Scheduler::Default());
  return {.version = MUSTER_VERSION,
          .numerics = NumericsClass(engine.device.get()),
          .uptime_seconds = std::chrono::duration<double>(Clock::now() - process_start).count(),
          .draining = Draining().cancelled(),
          .sessions = server.sessions,
          .values = server.references,
          .value_bytes = server.value_bytes,
          .running_computations = static_cast<uint64_t>(RunningComputations()),
          .threads = static_cast<uint64_t>(scheduler.threads()),
          .busy_threads = static_cast<uint64_t>(counters.busy_threads.Read()),
          .queued_tasks = static_cast<uint64_t>(counters.queued_tasks.Read()),
          .cpu_seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC,
          .resident_bytes = ResidentBytes(),
          .memory_limit_bytes = static_cast<uint64_t>(MemoryLimitBytes())};
}

Service MakeStatusService(std::function<ProcessStatus()> read) {
  const auto serve = [read = std::move(read)](Reader& /*request*/,
                                              const std::shared_ptr<ServerCall>& call) {
    call->Reply(Encode([&](Writer& out) { WriteStatus(out, read()); }));
    return absl::OkStatus();
  };
  return {std::string(kService), {UnaryMethod(std::string(kMethod), serve)}};
}

Pending<ProcessStatus> AskForStatus(const ConnectOptions& options, absl::Time deadline) {
  const auto answer = std::make_shared<absl::StatusOr<ProcessStatus>>(
      absl::UnavailableError("the call ended without an answer"));
  Promise<ProcessStatus> promise;
  Pending<ProcessStatus> result = promise.pending();
  ClientCall::Handlers handlers;
  handlers.on_message = [answer](const Received& message) {
    *answer = Decode(message.pieces, [](Reader& in) { return ReadStatus(in); });
  };
  handlers.on_end = [answer, promise = std::move(promise)](const ClientCall::Outcome& end) mutable {
    promise.Set(end.status.ok() ? std::move(*answer) : end.status);
  };
  Connection::Make(options)->Start(Concat(kService, "/", kMethod), std::vector<Rope>(1),
                                   Connection::Requests::kAllGiven, deadline, std::move(handlers));
  return result;
}

}  // namespace muster::internal
