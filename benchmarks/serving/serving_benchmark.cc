// usage: serving_benchmark [latency] [rate] [mlp] [memory]
//
// Measures the function server against a bare gRPC echo stream. Each server is a process of its
// own, on loopback, and one thread makes all the calls.

#include <algorithm>
#include <chrono>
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

namespace muster::benchmarks {
namespace {

using Clock = std::chrono::steady_clock;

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
    return dense(Relu(dense(Relu(dense(images, 0)), 1)), 2);
  };
  Require(server.BindGraph("mlp", "(float32[784])", [&](const Expr& image) {
    return Squeeze(mlp(ExpandDims(image, 0)), 0);
  }));
  Require(server.BindGraph("batched_mlp", "(float32[32,784])", mlp));
  Require(server.Start());
  report.Announce(server.addresses()[0]);
}

// Something to call. `finish` waits for the oldest call that `start` began.
struct Rival {
  const char* label;
  std::function<void()> start;
  std::function<void()> finish;

  std::vector<double> latencies;
  std::vector<double> rates;  // One for each turn.
};

Rival Echo(const BareClient& bare) { return {"bare echo", bare.send, bare.receive}; }

Rival Calling(const char* label, const serving::Client& client, const char* name, Value argument) {
  const auto results = std::make_shared<std::deque<Pending<Value>>>();
  return {label, [=, &client] { results->push_back(client.CallAsync(name, {argument})); },
          [results] {
            Require(std::move(results->front()).Wait().status());
            results->pop_front();
          }};
}

void TakeTurn(Rival& rival, int calls, size_t in_flight) {
  std::deque<Clock::time_point> starts;
  const double seconds = Seconds([&] {
    for (int started = 0; started < calls || !starts.empty();) {
      if (started < calls && starts.size() < in_flight) {
        starts.push_back(Clock::now());
        rival.start();
        ++started;
      } else {
        rival.finish();
        rival.latencies.push_back(std::chrono::duration<double>(Clock::now() - starts[0]).count());
        starts.pop_front();
      }
    }
  });
  rival.rates.push_back(calls / seconds);
}

double Quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(fraction * static_cast<double>(values.size()))];
}

// They take turns, so that a busy machine slows all alike. Each is set against the first.
void Race(std::vector<Rival> rivals, int turns, int calls, size_t in_flight) {
  for (int turn = 0; turn < turns; ++turn) {
    for (Rival& rival : rivals) TakeTurn(rival, calls, in_flight);
  }
  std::printf("%zu in flight:\n", in_flight);
  for (const Rival& rival : rivals) {
    const double median = Quantile(rival.latencies, 0.5);
    const double rate = Quantile(rival.rates, 0.5);
    std::printf("  %-26s median %5.0f us, 99th percentile %5.0f us, ", rival.label, median * 1e6,
                Quantile(rival.latencies, 0.99) * 1e6);
    if (in_flight == 1) {
      std::printf("%.2f round trips\n", median / Quantile(rivals[0].latencies, 0.5));
    } else {
      std::printf("%6.0f a second, %.2f times\n", rate, rate / Quantile(rivals[0].rates, 0.5));
    }
  }
}

void Memory(const serving::Client& client, pid_t server) {
  constexpr int kCallsInTurn = 100'000;
  for (int turn = 1; turn <= 10; ++turn) {
    Rival rival = Calling("", client, turn % 2 == 0 ? "batched" : "graph", 1);
    TakeTurn(rival, kCallsInTurn, kInFlight);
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
  const BareClient bare(bare_server.address.data());
  const auto client = muster::serving::Client::Connect(server.address.data()).value();
  if (chosen.erase("latency") > 0) {
    Race({Echo(bare), Calling("scalar graph", *client, "graph", 1),
          Calling("callable", *client, "callable", 1),
          Calling("callable that may block", *client, "blocking", 1)},
         20, 200, 1);
  }
  if (chosen.erase("rate") > 0) {
    Race({Echo(bare), Calling("scalar graph", *client, "graph", 1),
          Calling("scalar graph, batched", *client, "batched", 1)},
         9, 6400, kInFlight);
  }
  if (chosen.erase("mlp") > 0) {
    Race({Calling("mlp", *client, "mlp", Noise({784})),
          Calling("mlp, batched", *client, "batched_mlp", Noise({784}))},
         9, 3200, kInFlight);
  }
  if (chosen.erase("memory") > 0) Memory(*client, server.pid);
  for (const std::string& name : chosen) {
    std::fprintf(stderr, "no such benchmark: %s\n", name.c_str());
  }
  return chosen.empty() ? 0 : 2;
}
