#include "muster/executors/internal/stack_parts.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/executors/passes/pass_executor.h"
#include "muster/kernels/numerics.h"

namespace muster::internal {
namespace {

constexpr int kMostThreads = 4096;

absl::Status ExpectAtLeast(std::string_view option, int64_t value, int64_t least) {
  if (value >= least) return absl::OkStatus();
  return InvalidArgument(option, " must be at least ", least, ", but is ", value);
}

}  // namespace

absl::StatusOr<StackParts> StackParts::Make(LocalOptions options) {
  MUSTER_RETURN_IF_ERROR(CheckMaxIsa());
  MUSTER_RETURN_IF_ERROR(ExpectAtLeast("num_clients", options.num_clients.value_or(1), 1));
  MUSTER_RETURN_IF_ERROR(ExpectAtLeast("threads", options.threads, 0));
  MUSTER_RETURN_IF_ERROR(ExpectAtLeast("clients_per_thread", options.clients_per_thread, 1));
  MUSTER_RETURN_IF_ERROR(ExpectAtLeast("max_fanout", options.max_fanout.value_or(2), 2));
  if (options.threads > kMostThreads) {
    return InvalidArgument("threads must be at most ", kMostThreads, ", but is ", options.threads);
  }
  std::shared_ptr<Scheduler>& scheduler = options.engine.scheduler;
  if (options.threads > 0) scheduler = std::make_shared<Scheduler>(options.threads);
  if (!scheduler) scheduler = Scheduler::Default();

  const std::shared_ptr<Executor> eager = MakeEagerExecutor(options.engine, options.data_resolver);
  return StackParts{.server = MakeLambdaExecutor(MakeConcurrentExecutor(eager, scheduler)),
                    .clients = MakeLambdaExecutor(eager),
                    .federating = {.scheduler = scheduler,
                                   .clients_per_thread = options.clients_per_thread,
                                   .observer = options.observer},
                    .fixed_clients = options.num_clients};
}

std::shared_ptr<ExecutorFactory> StackParts::MakeFactory(RunnerFunction make_runner) const {
  return MakeExecutorFactory(
      [parts = *this, make_runner = std::move(make_runner)](
          const Cardinalities& cardinalities) -> absl::StatusOr<std::shared_ptr<Executor>> {
        const auto servers = cardinalities.find(Placement::kServer);
        if (servers != cardinalities.end() && servers->second != 1) {
          return InvalidArgument("there is one server, but the cardinalities ask for ",
                                 servers->second);
        }
        FederatingOptions options = parts.federating;
        const auto clients = cardinalities.find(Placement::kClients);
        options.num_clients =
            clients != cardinalities.end() ? clients->second : parts.fixed_clients.value_or(0);
        if (parts.fixed_clients && *parts.fixed_clients != options.num_clients) {
          return InvalidArgument("the factory is fixed at ", *parts.fixed_clients, " clients, but ",
                                 options.num_clients, " are needed");
        }
        return MakeLambdaExecutor(
            MakePassExecutor(parts.server, make_runner(options.num_clients), options));
      });
}

}  // namespace muster::internal
