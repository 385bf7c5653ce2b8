#include "muster/executors/internal/stack_parts.h"

#include <mutex>
#include <utility>

#include "muster/base/status.h"
#include "muster/engine/support/accelerator.h"
#include "muster/executors/passes/pass_executor.h"
#include "muster/kernels/numerics.h"

namespace muster::internal {
namespace {

constexpr int kMostThreads = 4096;

absl::Status ExpectAtLeast(std::string_view option, int64_t value, int64_t least) {
  if (value >= least) return absl::OkStatus();
  return InvalidArgument(option, " must be at least ", least, ", but is ", value);
}

struct DeviceTally {
  std::mutex mutex;
  DeviceUse use;
};

class TallyingRunner final : public PassRunner {
 public:
  TallyingRunner(std::shared_ptr<PassRunner> runner, std::shared_ptr<DeviceTally> tally)
      : runner_(std::move(runner)), tally_(std::move(tally)) {}

  Pending<PassResult> Run(Pass pass, const CancelToken& cancel) override {
    return runner_->Run(std::move(pass), cancel)
        .Then([tally = tally_](PassResult result) -> absl::StatusOr<PassResult> {
          const std::lock_guard lock(tally->mutex);
          AddDeviceUse(result.report.device_use, tally->use);
          return result;
        });
  }

  Pending<WorkerInfo> Ask(WorkerQuery query, const CancelToken& cancel) override {
    return runner_->Ask(std::move(query), cancel);
  }
  bool is_pool() const override { return runner_->is_pool(); }
  void Close() override { runner_->Close(); }

 private:
  const std::shared_ptr<PassRunner> runner_;
  const std::shared_ptr<DeviceTally> tally_;
};

class TallyingFactory final : public ExecutorFactory {
 public:
  TallyingFactory(std::shared_ptr<ExecutorFactory> factory, std::shared_ptr<DeviceTally> tally)
      : factory_(std::move(factory)), tally_(std::move(tally)) {}

  absl::StatusOr<std::shared_ptr<Executor>> Create(const Cardinalities& cardinalities) override {
    return factory_->Create(cardinalities);
  }
  void CleanUp() override { factory_->CleanUp(); }

  DeviceUse device_use() const override {
    const std::lock_guard lock(tally_->mutex);
    return tally_->use;
  }

 private:
  const std::shared_ptr<ExecutorFactory> factory_;
  const std::shared_ptr<DeviceTally> tally_;
};

}  // namespace

void AddDeviceUse(const DeviceUse& more, DeviceUse& total) {
  if (!more.device.empty()) total.device = more.device;
  total.device_steps += more.device_steps;
  total.cpu_steps += more.cpu_steps;
}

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

  const std::shared_ptr<Accelerator>& device = options.engine.device;
  const std::shared_ptr<Executor> eager = MakeEagerExecutor(options.engine, options.data_resolver);
  return StackParts{.server = MakeLambdaExecutor(MakeConcurrentExecutor(eager, scheduler)),
                    .clients = MakeLambdaExecutor(eager),
                    .federating = {.scheduler = scheduler,
                                   .clients_per_thread = options.clients_per_thread,
                                   .observer = options.observer},
                    .fixed_clients = options.num_clients,
                    .device_name = device ? device->settings().name : "cpu"};
}

std::shared_ptr<ExecutorFactory> StackParts::MakeFactory(RunnerFunction make_runner) const {
  auto tally = std::make_shared<DeviceTally>();
  tally->use.device = device_name;
  std::shared_ptr<ExecutorFactory> factory = MakeExecutorFactory(
      [parts = *this, tally, make_runner = std::move(make_runner)](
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
        auto runner = std::make_shared<TallyingRunner>(make_runner(options.num_clients), tally);
        return MakeLambdaExecutor(MakePassExecutor(parts.server, std::move(runner), options));
      });
  return std::make_shared<TallyingFactory>(std::move(factory), std::move(tally));
}

}  // namespace muster::internal
