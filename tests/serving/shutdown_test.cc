// Stopping, destroying and restarting a server that has calls.

#include <atomic>
#include <thread>

#include "tests/serving/fixtures.h"

namespace muster::testing {
namespace {

void CheckClosed(const Result& result) { CHECK_ERROR(result, kUnavailable, "server closed"); }

Expr Endless(const Expr& x) {
  const auto forever = [](const Expr& state) { return Max(state) >= 0; };
  return While(x, forever, [](const Expr& state) { return (state + 1) % 7; });
}

TEST_CASE("Calls in progress, calls that wait and later calls all hear that the server closed") {
  const Caller call(GENERATE(false, true));
  const std::string signature = Concat("(", call.Of("int32"), ") -> ", call.Of("int32"));
  Gate gate;
  std::atomic<bool> entered = false;
  serving::Server server({"localhost:0"});
  const auto deaf = [&](Arguments arguments, const CancelToken&) {
    entered = true;
    return gate.Echo()(std::move(arguments), CancelToken());
  };
  Must(server.Bind("deaf", signature, deaf, call.options()));
  Must(server.BindGraph("endless", signature, Endless, call.options()));
  Must(server.BindGraph("filling", "(int32[9])", Twice, kFullBatches));
  const auto client = StartAndConnect(server);
  const auto idle = ClientOf(server);

  std::vector<Pending<Value>> results;
  for (const char* name : {"deaf", "endless", "filling"}) {
    for (int i = 0; i < call.rows(); ++i) results.push_back(client->CallAsync(name, {i}));
  }
  AwaitRunning(server, 2 * call.rows());
  AwaitWaiting(server, call.rows());
  REQUIRE(Eventually([&] { return entered.load(); }));
  server.Shutdown();
  for (Pending<Value>& result : results) CheckClosed(std::move(result).Wait());
  CheckClosed(client->Call("filling", {1}));
  CheckClosed(idle->Call("deaf", {1}));
  AwaitRunning(server,
               call.rows());  // The loop has stopped, and the callable still ignores it all.
  gate.Open();
}

TEST_CASE("Destroying the server cancels calls that are blocked on a queue") {
  const Caller call(GENERATE(false, true));
  const std::string signature = Concat("(", call.Of("int32"), ")");
  auto server = std::make_unique<serving::Server>(std::vector<std::string>{"localhost:0"});
  const auto queue = Must(server->AddQueue("queue", Type::Tensor(DType::kInt32), 1));
  Must(queue.Enqueue(7));
  const auto graph = [&](const Expr& x) { queue.InGraph().Enqueue(Sum(x)); };
  const auto callable = [&](const Arguments&, const CancelToken&) -> Result {
    const absl::Status status = queue.Enqueue(8);
    return status.ok() ? Result(Value()) : status;
  };
  Must(server->BindGraph("graph", signature, graph, call.options()));
  Must(server->Bind("callable", signature, callable, call.options()));
  const auto client = StartAndConnect(*server);
  std::vector<Pending<Value>> results;
  for (const char* name : {"graph", "callable"}) {
    for (int i = 0; i < call.rows(); ++i) results.push_back(client->CallAsync(name, {i}));
  }
  AwaitRunning(*server, results.size());
  absl::SleepFor(absl::Milliseconds(20));  // Usually enough for both to reach the queue.
  server.reset();
  for (Pending<Value>& result : results) CheckClosed(std::move(result).Wait());
  CHECK(Must(queue.Dequeue()) == Value(7));
  CHECK(Must(queue.Size()) == 0);
}

TEST_CASE("After a restart nothing is left cancelled, or left over") {
  const Caller call(GENERATE(false, true));
  const std::string signature = Concat("(", call.Of("int32"), ")");
  const ScratchFolder folder;
  serving::Server server({GENERATE(false, true) ? "unix:" + folder / "socket" : "localhost:0"});
  const auto queue = Must(server.AddQueue("queue", Type::Tensor(DType::kInt32), 1));
  Must(server.BindGraph(
      "take", signature, [&](const Expr& x) { return x * 0 + Sum(x) + queue.InGraph().Dequeue(); },
      call.options()));
  const auto client = StartAndConnect(server);
  const std::vector<std::string> addresses = server.addresses();
  for (int round = 0; round < 3; ++round) {
    // If it is batched, two of these are blocked in one batch, and one waits for the next.
    std::vector<Pending<Value>> doomed;
    for (int i = 0; i < 3; ++i) doomed.push_back(client->CallAsync("take", {1000}));
    AwaitRunning(server, 4 - call.rows());
    AwaitWaiting(server, call.rows() - 1);
    server.Shutdown();
    server.Shutdown();
    Must(server.BindGraph(Concat("added", round), "(int32)", Twice));
    Must(server.Start());
    CHECK(server.addresses() == addresses);

    Must(queue.Enqueue(round));
    CHECK(Must(call(*client, "take", {10})) == Value(10 * call.rows() + round));
    CHECK(client->functions().size() == round + 2);
    for (Pending<Value>& result : doomed) CheckClosed(std::move(result).Wait());
  }
}

// After enough blocking calls in a row, each caller takes its own reply from the network.
TEST_CASE("A run of blocking calls holds up nothing that follows it") {
  Gate gate;
  serving::Server server({"localhost:0"});
  Must(server.BindGraph("twice", "(int32)", Twice));
  Must(server.Bind("held", "(int32) -> int32", gate.Echo()));
  Must(server.Bind("echo", "(float32[?]) -> float32[?]", First));
  const auto client = StartAndConnect(server);
  const auto call_in_a_row = [&] {
    for (int i = 0; i < 50; ++i) REQUIRE(Must(client->Call("twice", {i})) == Value(2 * i));
  };
  call_in_a_row();

  SECTION("a cancellation") {
    const CancelToken soon = CancelToken::After(absl::Milliseconds(2));
    CHECK(absl::IsDeadlineExceeded(client->Call("held", {1}, soon).status()));
    AwaitRunning(server, 0);
  }
  SECTION("a large result") {
    const Value large = Floats({1 << 20});
    CHECK(Must(client->Call("echo", {large})) == large);
  }
  SECTION("a restart") {
    server.Shutdown();
    Must(server.Start());
  }
  SECTION("other threads' calls, whose results never arrive on the thread that blocks") {
    for (int round = 0; round < 20; ++round) {
      std::atomic<bool> answered = false;
      std::thread::id arrived_on;
      const std::jthread other([&] {
        client->CallAsync("twice", {1}).OnReady([&](const Result& /*result*/) {
          arrived_on = std::this_thread::get_id();
          answered = true;
        });
      });
      while (!answered) client->Call("twice", {1}).IgnoreError();
      CHECK(arrived_on != std::this_thread::get_id());
      call_in_a_row();
    }
  }
  SECTION("a call that another thread makes while one blocks") {
    Result other;
    std::jthread opener([&] {
      if (Eventually([&] { return server.stats().running_calls == 1; })) {
        other = client->Call("twice", {4});
      }
      gate.Open();
    });
    CHECK(client->Call("held", {7}) == Result(7));
    opener.join();
    CHECK(other == Result(8));
  }
  call_in_a_row();
}

TEST_CASE("A client can wait for its server to start") {
  const ScratchFolder folder;
  const std::string address = "unix:" + folder / "socket";
  serving::Server server({address});
  Must(server.BindGraph("twice", "(int32)", Twice));
  const std::jthread starter([&] {
    absl::SleepFor(absl::Milliseconds(50));
    server.Start().IgnoreError();
  });
  const auto client =
      Must(serving::Client::Connect(address, {.wait_for_server = absl::Minutes(1)}));
  CHECK(Must(client->Call("twice", {2})) == Value(4));
}

TEST_CASE("Ten clients make 100 calls each into batches of 5, until half have finished") {
  constexpr int kClients = 10;
  constexpr int kCalls = 100;
  const bool is_graph = GENERATE(false, true);
  serving::Server server({"localhost:0"});
  Must(is_graph ? server.BindGraph(
                      "f", "(int32[5])", [](const Expr& x) { return x + 0; }, kFullBatches)
                : server.Bind("f", "(int32[5]) -> int32[5]", First, kFullBatches));
  Must(server.Start());

  struct Tally {
    int right = 0;
    int wrong = 0;
    absl::Status end;
  };
  std::vector<Tally> tallies(kClients);
  std::atomic<int> finished = 0;
  {
    std::vector<std::unique_ptr<serving::Client>> clients;
    for (int i = 0; i < kClients; ++i) clients.push_back(ClientOf(server));
    std::vector<std::jthread> threads;
    for (int i = 0; i < kClients; ++i) {
      threads.emplace_back([&, i] {
        Tally& tally = tallies[i];
        for (int n = i * kCalls; n < (i + 1) * kCalls && tally.end.ok(); ++n) {
          const Result result = clients[i]->Call("f", {n});
          tally.end = result.status();
          if (result.ok()) ++(*result == Value(n) ? tally.right : tally.wrong);
        }
        if (++finished == kClients / 2) server.Shutdown();
      });
    }
  }
  for (const Tally& tally : tallies) {
    CHECK(tally.wrong == 0);
    if (tally.right < kCalls) CheckClosed(tally.end);
  }
  CHECK(std::ranges::count(tallies, kCalls, &Tally::right) >= kClients / 2);
}

}  // namespace
}  // namespace muster::testing
