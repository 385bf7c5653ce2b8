// What a pool costs and how it scales, with workers in this process so that only the scheduling
// shows.
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

#include "absl/time/clock.h"
#include "muster/base/scheduler.h"
#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "muster/executors/data_resolver.h"
#include "muster/executors/pool.h"
#include "muster/executors/tracing.h"
#include "muster/kernels/standard_ops.h"

namespace muster {
namespace {

absl::StatusOr<double> MedianSeconds(const Context& context, const Computation& round,
                                     const Value& argument) {
  std::vector<double> times;
  for (int run = 0; run < 3; ++run) {
    const absl::Time start = absl::Now();
    MUSTER_RETURN_IF_ERROR(context.Invoke(round, argument).status());
    times.push_back(absl::ToDoubleSeconds(absl::Now() - start));
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

absl::StatusOr<Worker> MakeWorker(LocalOptions options) {
  options.threads = 1;
  MUSTER_ASSIGN_OR_RETURN(const auto factory, MakeLocalExecutorFactory(std::move(options)));
  MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<Executor> stack, factory->Create({}));
  return Worker{.executor = std::move(stack)};
}

absl::Status SumAMillion() {
  MUSTER_ASSIGN_OR_RETURN(const Computation sum, Build("{int32}@CLIENTS", FederatedSum));
  const absl::Time start = absl::Now();
  MUSTER_ASSIGN_OR_RETURN(const Value total,
                          Invoke(sum, Value::AtClients(std::vector<Value>(1'000'000, 1))));
  const double seconds = absl::ToDoubleSeconds(absl::Now() - start);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("a million clients: sum %s in %.2f s, peak %ld MiB\n", total.ToString().c_str(),
              seconds, usage.ru_maxrss / 1024);
  return absl::OkStatus();
}

// No schedule beats the larger of an even share of the work and the largest client. A client is
// its examples, whose size the driver can see, or else just their number.
absl::Status BalanceHeavyTails(bool visible) {
  constexpr int kWorkers = 2;
  // A client's work is a wait, so that cores whose speed varies do not blur the schedule.
  const auto ops = std::make_shared<OpTable>(*StandardOps());
  ops->Add(
      "Work", "size -> size",
      [](KernelContext& context) {
        absl::SleepFor(absl::Nanoseconds(500) * context.input(0).scalar<int32_t>());
        context.SetOutput(0, context.TakeInput(0));
        return absl::OkStatus();
      },
      OpEffect::kStateful);
  MUSTER_ASSIGN_OR_RETURN(
      const Computation round,
      Build(visible ? "{int32[?]}@CLIENTS" : "{int32}@CLIENTS", [&](const Expr& clients) {
        return FederatedSum(FederatedMap(clients, [&](const Expr& client) {
          const Expr size = visible ? ElementCount(client) : client;
          return RawOp("Work", {size}, {}, size.type());
        }));
      }));
  std::vector<Worker> workers;
  for (int i = 0; i < kWorkers; ++i) {
    MUSTER_ASSIGN_OR_RETURN(workers.emplace_back(), MakeWorker({.engine = {.ops = ops}}));
  }
  MUSTER_ASSIGN_OR_RETURN(const auto pool, MakeWorkerPoolFactory(workers));
  MUSTER_ASSIGN_OR_RETURN(const auto serial,
                          MakeLocalExecutorFactory({.threads = 1, .engine = {.ops = ops}}));
  std::vector<double> ratios;
  for (int seed = 0; seed < 9; ++seed) {
    std::mt19937 random(seed);
    std::vector<Value> sizes;
    double total = 0;
    double largest = 0;
    for (int client = 0; client < 100; ++client) {
      const double pareto = std::floor(2000 / std::pow((random() + 1.0) * 0x1p-32, 1 / 1.5));
      const auto size = static_cast<int32_t>(pareto);
      MUSTER_ASSIGN_OR_RETURN(sizes.emplace_back(), visible ? Tensor::Zeros(DType::kInt32, {size})
                                                            : Tensor::Scalar(size));
      total += pareto;
      largest = std::max(largest, pareto);
    }
    MUSTER_ASSIGN_OR_RETURN(const double alone,
                            MedianSeconds(Context(serial), round, Value::AtClients(sizes)));
    MUSTER_ASSIGN_OR_RETURN(const double shared,
                            MedianSeconds(Context(pool), round, Value::AtClients(sizes)));
    ratios.push_back(shared / (alone * std::max(1.0 / kWorkers, largest / total)));
  }
  std::ranges::sort(ratios);
  std::printf(
      "100 clients of %s Pareto(1.5) sizes on 2 workers, over the ideal: median %.2f, worst %.2f "
      "of 9 draws\n",
      visible ? "visible" : "hidden", ratios[ratios.size() / 2], ratios.back());
  return absl::OkStatus();
}

// Has the clients whose number leaves this remainder, or all of them.
class Share final : public DataResolver {
 public:
  Share(int remainder, int divisor) : remainder_(remainder), divisor_(divisor) {}
  bool Holds(const Computation::Data& data) const override {
    return std::stoi(data.uri) % divisor_ == remainder_;
  }
  absl::StatusOr<Value> Resolve(const Computation::Data&, const std::optional<Type>&,
                                const CancelToken&) const override {
    return 1.0F;
  }

 private:
  const int remainder_;
  const int divisor_;
};

// Each worker gets the model and the zero once a round, and returns one partial sum a range.
absl::Status CountRanges(int num_workers, int clients, bool replicated) {
  const auto trace = std::make_shared<Trace>();
  std::vector<Worker> workers;
  for (int i = 0; i < num_workers; ++i) {
    const auto share =
        replicated ? std::make_shared<Share>(0, 1) : std::make_shared<Share>(i, num_workers);
    MUSTER_ASSIGN_OR_RETURN(const Worker worker, MakeWorker({.data_resolver = share}));
    workers.push_back({.executor = MakeTracingExecutor(worker.executor, trace)});
  }
  std::vector<Value> references;
  for (int i = 0; i < clients; ++i) {
    references.emplace_back(Computation(Computation::Data{.uri = std::to_string(i)}));
  }
  MUSTER_ASSIGN_OR_RETURN(const auto pool, MakeWorkerPoolFactory(workers));
  MUSTER_ASSIGN_OR_RETURN(const Computation sum, Build("{float32}@CLIENTS", FederatedSum));
  MUSTER_RETURN_IF_ERROR(Context(pool).Invoke(sum, Value::AtClients(references)).status());
  // Each worker also answers a probe, and says what it has.
  const int64_t replies = std::ranges::count(trace->events(), "Compute", &Trace::Event::method);
  std::printf(" %6ld", replies - 2 * num_workers);
  return absl::OkStatus();
}

absl::Status CountMessages() {
  std::printf("%-40s %6d %6d %6d\n", "model-sized replies a round, clients:", 100, 1000, 10000);
  for (const bool replicated : {false, true}) {
    for (const int workers : {2, 8}) {
      std::printf("  %d workers, %-27s", workers,
                  replicated ? "each with all the data" : "with disjoint data");
      for (const int clients : {100, 1000, 10000})
        MUSTER_RETURN_IF_ERROR(CountRanges(workers, clients, replicated));
      std::printf("\n");
    }
  }
  return absl::OkStatus();
}

absl::Status RunAll() {
  MUSTER_RETURN_IF_ERROR(SumAMillion());
  for (const bool visible : {true, false}) MUSTER_RETURN_IF_ERROR(BalanceHeavyTails(visible));
  return CountMessages();
}

}  // namespace
}  // namespace muster

int main() {
  const absl::Status status = muster::RunAll();
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
