// usage: remote_benchmark [calls] [transfer] [rounds] [huge]
//
// Measures the remote executor against bare gRPC. Each server is a process of its own, on loopback.
// With no argument it runs all but `huge`, which needs 10 GB of memory.

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <set>

#include "absl/time/clock.h"
#include "bare_grpc.h"
#include "muster/builder/builder.h"
#include "muster/service/remote.h"
#include "muster/service/server.h"
#include "processes.h"
#include "race.h"

namespace muster::benchmarks {
namespace {

void ServeWorker(Report& report) {
  const auto server = Server::Start(MakeLocalExecutorFactory().value()).value();
  for (report.Announce(server->address());; absl::SleepFor(absl::Milliseconds(100))) {
    report.references = server->stats().references;
  }
}

// The median seconds of each. They take turns, so that a busy machine slows all alike.
std::vector<double> MedianSeconds(int turns, const std::vector<std::function<void()>>& rivals) {
  std::vector<std::vector<double>> times(rivals.size());
  for (int turn = 0; turn < turns; ++turn) {
    for (size_t i = 0; i < rivals.size(); ++i) {
      times[i].push_back(Seconds(rivals[i]));
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& all : times) {
    std::ranges::sort(all);
    medians.push_back(all[all.size() / 2]);
  }
  return medians;
}

Tensor Counting(int64_t bytes) {
  Tensor out = Tensor::Allocate(DType::kUInt32, {bytes / 4}).value();
  std::iota(out.mutable_data<uint32_t>(), out.mutable_data<uint32_t>() + out.size(), 0);
  return out;
}

Load SmallCalls(const std::string& address, RemoteMode mode, const Shape& shape,
                Expr (*body)(const Expr&)) {
  const auto remote = MakeRemoteExecutor(address, {.mode = mode}).value();
  const Tensor argument = Tensor::Zeros(DType::kFloat32, shape).value();
  const Handle function = remote->CreateValue(Build(argument.TypeString(), body).value());
  return FromThread(
      [=] {
        remote->Compute(remote->CreateCall(function, remote->CreateValue(argument))).Wait().value();
      },
      [] {});
}

// Elementwise arithmetic on small tensors runs in place, and anything else on a compute thread.
std::vector<Rival> Calls(const std::string& address, const Rival& echo) {
  const auto next = [](const Expr& x) { return x + 1; };
  const auto square = [](const Expr& x) { return MatMul(x, x); };
  return {echo,
          {"a scalar", SmallCalls(address, RemoteMode::kStreaming, {}, next)},
          {"a matrix", SmallCalls(address, RemoteMode::kStreaming, {4, 4}, next)},
          {"a matrix product", SmallCalls(address, RemoteMode::kStreaming, {4, 4}, square)},
          {"a scalar, request-reply", SmallCalls(address, RemoteMode::kRequestReply, {}, next)}};
}

void Transfer(const std::string& address, const BareClient& bare) {
  constexpr int kMebibytes = 256;
  const auto remote = MakeRemoteExecutor(address).value();
  const Value pair = Value::Tuple({Counting(kMebibytes << 20), 1});
  const Handle there = remote->CreateValue(pair);
  const std::vector<double> seconds = MedianSeconds(
      9, {[&] { bare.upload(kMebibytes); },
          [&] {
            remote->Compute(remote->CreateSelection(remote->CreateValue(pair), size_t{1}))
                .Wait()
                .value();
          },
          [&] { bare.download(kMebibytes); }, [&] { remote->Compute(there).Wait().value(); }});
  for (const int i : {0, 2}) {
    std::printf("%d MiB %s the worker: %.0f MiB/s, %.0f%% of bare gRPC's %.0f MiB/s\n", kMebibytes,
                i == 0 ? "to" : "from", kMebibytes / seconds[i + 1],
                100 * seconds[i] / seconds[i + 1], kMebibytes / seconds[i]);
  }
}

void Rounds(const Report& worker) {
  const auto round = [](const Expr& model, const Expr& rates) {
    const auto step = [](const Expr& weights, const Expr& rate) { return weights * rate; };
    return FederatedMean(FederatedMap(Tuple({FederatedBroadcast(model), rates}), step));
  };
  const Computation function = Build("<float32[25000]@SERVER,{float32}@CLIENTS>", round).value();
  const Value rates = Value::AtClients(std::vector<Value>(10, 1.F));
  const auto remote =
      MakeRemoteExecutor(worker.address.data(), {}, {{Placement::kClients, 10}}).value();
  Value model = Value::AtServer(Tensor::Zeros(DType::kFloat32, {25'000}).value());
  for (int i = 1; i <= 3000; ++i) {
    model = remote
                ->Compute(remote->CreateCall(remote->CreateValue(function),
                                             remote->CreateValue(Value::Tuple({model, rates}))))
                .Wait()
                .value();
    if (i % 1000 != 0) continue;
    absl::SleepFor(absl::Milliseconds(300));  // For the last disposals, and the worker's report.
    std::printf("after %d rounds: %zu live references, worker %.1f MiB, driver %.1f MiB\n", i,
                worker.references.load(), ResidentMebibytes(worker.pid),
                ResidentMebibytes(getpid()));
  }
}

void Huge(const std::string& address) {
  const Value sent = Counting(3'000'000'000);
  for (const RemoteMode mode : {RemoteMode::kStreaming, RemoteMode::kRequestReply}) {
    const auto remote = MakeRemoteExecutor(address, {.mode = mode}).value();
    Value back;
    const double seconds =
        Seconds([&] { back = remote->Compute(remote->CreateValue(sent)).Wait().value(); });
    std::printf("3 GB there and back: %.1f s, %s\n", seconds,
                back == sent ? "unchanged" : "CHANGED");
  }
}

}  // namespace
}  // namespace muster::benchmarks

int main(int argc, char** argv) {
  using namespace muster::benchmarks;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::set<std::string> chosen(argv + 1, argv + argc);
  if (chosen.empty()) chosen = {"rounds", "calls", "transfer"};
  const Report& bare_server = Spawn([](Report& report) { report.Announce(StartBareServer()); });
  const Report& worker = Spawn(ServeWorker);
  pid_t bare_client = 0;
  const Rival echo = {"bare echo", SpawnEcho(bare_server.address.data(), bare_client)};
  const BareClient bare(bare_server.address.data());
  if (chosen.erase("rounds") > 0) Rounds(worker);
  if (chosen.erase("calls") > 0) {
    Latency(Calls(worker.address.data(), echo), {bare_client, getpid()},
            {bare_server.pid, worker.pid});
  }
  if (chosen.erase("transfer") > 0) Transfer(worker.address.data(), bare);
  if (chosen.erase("huge") > 0) Huge(worker.address.data());
  for (const std::string& name : chosen)
    std::fprintf(stderr, "no such benchmark: %s\n", name.c_str());
  return chosen.empty() ? 0 : 2;
}
