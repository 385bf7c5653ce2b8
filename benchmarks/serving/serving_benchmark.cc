// usage: serving_benchmark [latency] [rate] [mlp] [memory]
//
// Measures the function server against a bare gRPC echo stream. Each server is a process of its
// own, on loopback, and so is each of the two clients.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <random>
#include <set>

#include "bare_grpc.h"
#include "muster/builder/builder.h"
#include "muster/serving/client.h"
#include "muster/serving/server.h"
#include "processes.h"
#include "race.h"

namespace muster::benchmarks {
namespace {

constexpr int kInFlight = 64;  // Two batches of 32.

void Require(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  std::abort();
}

Tensor Noise(Shape shape) {
  Tensor noise = Tensor::Allocate(DType::kFloat32, std::move(shape)).value();
  std::minstd_rand random(noise.size());
  std::normal_distribution<float> normal(0, 0.05F);
  for (float& x : noise.mutable_values<float>()) x = normal(random);
  return noise;
}

Tensor Image() {
  Tensor image = Tensor::Allocate(DType::kUInt8, {28, 28}).value();
  std::ranges::generate(image.mutable_values<uint8_t>(), std::minstd_rand());
  return image;
}

void Serve(Report& report) {
  static serving::Server server({"localhost:0"});
  const auto next = [](const Expr& x) { return x + 1; };
  const auto next_in_cpp = [](const std::vector<Value>& arguments, const CancelToken&) {
    return Value(arguments[0].tensor().scalar<int32_t>() + 1);
  };
  Require(server.BindGraph("graph", "(int32)", next));
  Require(server.BindGraph("batched", "(int32[32])", next));
  Require(server.Bind("callable", "(int32) -> int32", next_in_cpp, {.may_block = false}));
  Require(server.Bind("blocking", "(int32) -> int32", next_in_cpp));

  // The model that `muster train` calls mlp.
  const auto layer = [](int in, int out) { return Value::Tuple({Noise({in, out}), Noise({out})}); };
  const auto weights =
      server.AddVariable("mlp", Value::Tuple({layer(784, 200), layer(200, 200), layer(200, 10)}))
          .value();
  const auto mlp = [&](const Expr& images) {
    const Expr layers = weights.InGraph().Read();
    const auto dense = [&](const Expr& x, int i) { return MatMul(x, layers[i][0]) + layers[i][1]; };
    const Expr pixels = Reshape(Cast(images, DType::kFloat32), {-1, 784}) * (1.0 / 255);
    return dense(Relu(dense(Relu(dense(pixels, 0)), 1)), 2);
  };
  Require(server.BindGraph("mlp", "(uint8[28,28])",
                           [&](const Expr& image) { return Squeeze(mlp(image), 0); }));
  Require(server.BindGraph("batched_mlp", "(uint8[32,28,28])", mlp));
  Require(server.BindGraph("wide_mlp", "(uint8[64,28,28])", mlp));
  Require(server.Start());
  report.Announce(server.addresses()[0]);
}

Load Pipelined(const serving::Client& client, const char* name, const Value& argument) {
  const auto results = std::make_shared<std::deque<Pending<Value>>>();
  return FromThread([=, &client] { results->push_back(client.CallAsync(name, {argument})); },
                    [results] {
                      Require(std::move(results->front()).Wait().status());
                      results->pop_front();
                    });
}

Load Blocking(const serving::Client& client, const char* name, const Value& argument) {
  return FromThread([=, &client] { Require(client.Call(name, {argument}).status()); }, [] {});
}

// Each result starts the next call, as when one process steps many environments.
class Chains : public std::enable_shared_from_this<Chains> {
 public:
  Chains(std::function<Pending<Value>()> call, int calls)
      : call_(std::move(call)), latencies_(calls), unfinished_(calls) {}

  std::vector<double> Run(int in_flight) {
    Pending<bool> done = done_.pending();
    for (int i = 0; i < in_flight; ++i) StartNext();
    Require(std::move(done).Wait().status());
    return latencies_;
  }

 private:
  void StartNext() {
    const size_t index = started_++;
    if (index >= latencies_.size()) return;
    const Clock::time_point start = Clock::now();
    call_().OnReady([self = shared_from_this(), index, start](const absl::StatusOr<Value>& result) {
      Require(result.status());
      self->latencies_[index] = SecondsSince(start);
      --self->unfinished_ == 0 ? self->done_.Set(true) : self->StartNext();
    });
  }

  const std::function<Pending<Value>()> call_;
  std::vector<double> latencies_;
  std::atomic<size_t> started_ = 0;
  std::atomic<int> unfinished_;
  Promise<bool> done_;
};

Load FromResults(const serving::Client& client, const char* name, const Value& argument) {
  return [=, &client](int calls, int in_flight) {
    const auto call = [=, &client] { return client.CallAsync(name, {argument}); };
    return std::make_shared<Chains>(call, calls)->Run(in_flight);
  };
}

void Memory(const serving::Client& client, pid_t server) {
  constexpr int kCallsInTurn = 100'000;
  for (int turn = 1; turn <= 10; ++turn) {
    FromResults(client, turn % 2 == 0 ? "batched" : "graph", 1)(kCallsInTurn, kInFlight);
    if (turn % 2 != 0) continue;
    std::printf("after %7d calls: server %.1f MiB, client %.1f MiB\n", turn * kCallsInTurn,
                ResidentMebibytes(server), ResidentMebibytes(getpid()));
  }
}

}  // namespace
}  // namespace muster::benchmarks

int main(int argc, char** argv) {
  using namespace muster::benchmarks;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::set<std::string> chosen(argv + 1, argv + argc);
  if (chosen.empty()) chosen = {"latency", "rate", "mlp", "memory"};
  const Report& bare_server = Spawn([](Report& report) { report.Announce(StartBareServer()); });
  const Report& server = Spawn(Serve);
  pid_t bare_client = 0;
  const Rival echo = {"bare echo", SpawnEcho(bare_server.address.data(), bare_client)};
  const auto client = muster::serving::Client::Connect(server.address.data()).value();
  if (chosen.erase("latency") > 0) {
    Latency({echo,
             {"graph", Blocking(*client, "graph", 1)},
             {"callable", Blocking(*client, "callable", 1)},
             {"callable that may block", Blocking(*client, "blocking", 1)},
             {"graph, by CallAsync", Pipelined(*client, "graph", 1)}},
            {bare_client, getpid()}, {bare_server.pid, server.pid});
  }
  if (chosen.erase("rate") > 0) {
    Race({echo,
          {"unbatched, from a thread", Pipelined(*client, "graph", 1)},
          {"batched, from a thread", Pipelined(*client, "batched", 1)},
          {"batched, from results", FromResults(*client, "batched", 1)}},
         9, 3200, kInFlight);
  }
  if (chosen.erase("mlp") > 0) {
    const muster::Value image = Image();
    for (const int in_flight : {kInFlight, 4 * kInFlight, 16 * kInFlight}) {
      Race({{"mlp", FromResults(*client, "mlp", image)},
            {"mlp, in batches of 32", FromResults(*client, "batched_mlp", image)},
            {"mlp, in batches of 64", FromResults(*client, "wide_mlp", image)}},
           21, 10'240, in_flight);
    }
  }
  if (chosen.erase("memory") > 0) Memory(*client, server.pid);
  for (const std::string& name : chosen) {
    std::fprintf(stderr, "no such benchmark: %s\n", name.c_str());
  }
  return chosen.empty() ? 0 : 2;
}
