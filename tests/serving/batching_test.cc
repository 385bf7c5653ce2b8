// How calls are gathered.

#include "tests/serving/fixtures.h"

namespace muster::testing {
namespace {

using serving::Batching;

constexpr serving::BindOptions kImpatient = {.batching = Batching::kOn,
                                             .max_wait = absl::Milliseconds(1)};

// Each row's result shows its own argument, and the sum of its batch.
Expr WithSum(const Expr& x) { return x * 1000 + Sum(x); }

TEST_CASE("Calls from several clients run once, and each gets its own row") {
  serving::Server server({"localhost:0"});
  Must(server.BindGraph("f", "(int32[3])", WithSum, kFullBatches));
  const auto a = StartAndConnect(server);
  const auto b = ClientOf(server);
  Pending<Value> first = a->CallAsync("f", {1});
  Pending<Value> second = b->CallAsync("f", {2});
  AwaitWaiting(server, 2);

  // A call with the full shape passes them, alone.
  CHECK(Must(a->Call("f", {Ints({4, 5, 6})})) == Ints({4015, 5015, 6015}));
  CHECK_FALSE(first.ready());
  CHECK_FALSE(second.ready());

  CHECK(Must(ClientOf(server)->Call("f", {3})) == Value(3006));
  CHECK(Get(first) == Value(1006));
  CHECK(Get(second) == Value(2006));
  CHECK(server.stats().finished_runs == 2);
}

TEST_CASE("A callable is batched only if its binding asks, and its signature allows") {
  const auto batch_size = [](const char* signature,
                             serving::BindOptions options) -> absl::StatusOr<int64_t> {
    serving::Server server({});
    const absl::Status bound = server.Bind("f", signature, First, options);
    if (!bound.ok()) return bound;
    return server.functions()[0].batch_size;
  };
  for (const char* signature :
       {"(int32[4]) -> int32[4]", "(int32[4,2], <str[4]>) -> bool[?,7]", "(int32[4]) -> <>",
        "(int32[4])", "(int32[4]) -> 'int32'(shape=None)"}) {
    CHECK(Must(batch_size(signature, {})) == 0);
    CHECK(Must(batch_size(signature, {.max_wait = absl::Seconds(1)})) == 4);
    CHECK(Must(batch_size(signature, {.batching = Batching::kOn})) == 4);
    CHECK(Must(batch_size(signature, {.batching = Batching::kOff})) == 0);
  }
  for (const auto& [signature, why] : std::vector<std::pair<const char*, const char*>>{
           {"() -> int32[4]", "no arguments"},
           {"(<>) -> int32[4]", "no arguments"},
           {"(int32[4]) -> int32", "result has rank 0"},
           {"(int32[4]) -> <int32[4],int32>", "result[1] has rank 0"},
           {"(int32[4]) -> int32[3]", "result has the leading size 3, and not 4"},
           {"(int32[4], int32) -> int32[4]", "arg[1] has rank 0"},
           {"(int32[4], int32[5]) -> int32[4]", "arg[1] has the leading size 5, and not 4"},
           {"(int32[?]) -> int32[?]", "unknown"},
           {"(int32[0]) -> int32[0]", "0 rows"}}) {
    CHECK(Must(batch_size(signature, {})) == 0);
    CHECK_ERROR(batch_size(signature, {.batching = Batching::kOn}), kInvalidArgument, why);
  }
  CHECK(Must(batch_size("(int32[?]) -> int32[?]", {.batch_size = 9})) == 9);
  CHECK_ERROR(batch_size("(int32[4])", {.batch_size = 9}), kInvalidArgument, "4, and not 9");
}

TEST_CASE("A function that is not batched refuses a row") {
  serving::Server server({"localhost:0"});
  Must(server.BindGraph("off", "(int32[2])", Twice, {.batching = Batching::kOff}));
  Must(server.BindGraph("sum", "(int32[2])", [](const Expr& x) { return Sum(x); }));
  const auto client = StartAndConnect(server);
  CHECK(Must(client->Call("off", {Ints({1, 2})})) == Ints({2, 4}));
  CHECK(Must(client->Call("sum", {Ints({1, 2})})) == Value(3));
  for (const char* name : {"off", "sum"}) {
    CHECK_ERROR(client->Call(name, {1}), kInvalidArgument, "arg[0]", "rank 1", "rank 0");
  }
}

TEST_CASE("A batched result of rank 0, or of another leading size, fails its calls") {
  serving::Server server({"localhost:0"});
  const auto shaped = [](Arguments arguments, const CancelToken&) -> Result {
    const int rows = arguments[0].tensor().values<int32_t>()[0];
    return rows < 0 ? Value(0.F) : Floats({rows, 5});
  };
  Must(server.Bind("callable", "(int32[2]) -> 'float32'(shape=None)", shaped, kFullBatches));
  Must(server.BindGraph(
      "graph", "(int32[2])", [](const Expr& x) { return Range(0, Max(x)); }, kFullBatches));
  const auto client = StartAndConnect(server);
  const Caller call(/*batched=*/true);
  CHECK_ERROR(call(*client, "callable", {-1}), kInvalidArgument, "leading size, 2", "rank 0");
  CHECK_ERROR(call(*client, "callable", {1}), kInvalidArgument, "leading size, 2", "[1,5]");
  CHECK_ERROR(call(*client, "graph", {3}), kInvalidArgument, "leading size, 2", "[3]");
  CHECK(Must(call(*client, "callable", {2})) == Floats({5}));
}

TEST_CASE("Rows of unknown sizes are batched with their like") {
  serving::Server server({"localhost:0"});
  Must(server.BindGraph("f", "(int32[2,?])", WithSum, kFullBatches));
  const auto client = StartAndConnect(server);
  Pending<Value> narrow = client->CallAsync("f", {Ints({1})});
  Pending<Value> wide = client->CallAsync("f", {Ints({2, 3})});
  CHECK(Must(client->Call("f", {Ints({4, 5})})) == Ints({4014, 5014}));
  CHECK(Must(client->Call("f", {Ints({6})})) == Ints({6007}));
  CHECK(Get(narrow) == Ints({1007}));
  CHECK(Get(wide) == Ints({2014, 3014}));
}

TEST_CASE("A batch that is partly filled has no padding in its queues, variables or results") {
  serving::Server server({"localhost:0"});
  const auto seen = Must(server.AddQueue("seen", Type::Tensor(DType::kInt32), 100));
  const auto rows = Must(server.AddVariable("rows", 0));
  const auto graph = [&](const Expr& x) {
    seen.InGraph().EnqueueMany(x);
    rows.InGraph().AssignAdd(SizeAlong(x, 0));
    return x + Min(x) + Sum(x);
  };
  const auto callable = [&](Arguments arguments, const CancelToken&) -> Result {
    const absl::Status status = seen.EnqueueMany(arguments[0]);
    return status.ok() ? Result(arguments[0]) : status;
  };
  Must(server.BindGraph("graph", "(int32[8])", graph, kImpatient));
  Must(server.Bind("callable", "(int32[8]) -> int32[8]", callable, kImpatient));
  serving::BindOptions of_eight = kImpatient;
  of_eight.batch_size = 8;
  Must(server.Bind("built", Must(Build("int32[?]", graph)), of_eight));
  // This one has the size of a full batch as a constant.
  CHECK_ERROR(server.Bind("fixed", Must(Build("int32[8]", graph)), kImpatient), kInvalidArgument,
              "max_wait", "int32[?]");
  const auto client = StartAndConnect(server);
  CHECK(Must(client->Call("graph", {5})) == Value(15));
  CHECK(Must(client->Call("callable", {6})) == Value(6));
  CHECK(Must(client->Call("built", {7})) == Value(21));
  CHECK(Must(rows.Read()) == Value(2));
  REQUIRE(Must(seen.Size()) == 3);
  CHECK(Must(seen.DequeueMany(3)) == Ints({5, 6, 7}));
}

TEST_CASE("A graph without a proof answers a short batch only if padding changes nothing") {
  serving::Server server({"localhost:0"});
  const auto bind = [&](const char* name, const Body& body) {
    Must(server.Bind(name, Must(Build("int32[4]", body)), kImpatient));
  };
  bind("by_row", [](const Expr& x) { return Reshape(Reshape(x, {2, 2}) + 1, {4}); });
  bind("across", WithSum);
  const auto client = StartAndConnect(server);
  for (const int x : {0, 3}) {
    CHECK(Must(client->Call("by_row", {x})) == Value(x + 1));
    CHECK_ERROR(client->Call("across", {x}), kInvalidArgument, "other rows", "1 of its 4 rows");
  }
}

TEST_CASE("A row that fails a repeatable graph fails alone") {
  serving::Server server({"localhost:0"});
  const auto table = Must(server.AddVariable("table", Ints({10, 11, 12})));
  const auto look_up = [&](const Expr& i) { return Gather(table.InGraph().Read(), i); };
  Must(server.BindGraph("f", "(int32[4])", look_up, {.max_wait = absl::Hours(1)}));
  const auto client = StartAndConnect(server);
  std::vector<Pending<Value>> results;
  for (const int i : {0, 99, 1, 2}) results.push_back(client->CallAsync("f", {i}));
  CHECK(Get(results[0]) == Value(10));
  CHECK_ERROR(std::move(results[1]).Wait(), kInvalidArgument, "99");
  CHECK(Get(results[2]) == Value(11));
  CHECK(Get(results[3]) == Value(12));
}

TEST_CASE("One batch fills, and runs, while another runs") {
  Gate gate;
  serving::Server server({"localhost:0"});
  Must(server.Bind("f", "(int32[2]) -> int32[2]", gate.Echo(), kFullBatches));
  const auto client = StartAndConnect(server);
  std::vector<Pending<Value>> results;
  for (int i = 0; i < 3; ++i) results.push_back(client->CallAsync("f", {i}));
  AwaitRunning(server, 2);
  AwaitWaiting(server, 1);
  results.push_back(client->CallAsync("f", {3}));
  AwaitRunning(server, 4);
  gate.Open();
  for (int i = 0; i < 4; ++i) CHECK(Get(results[i]) == Value(i));
}

TEST_CASE("A cancelled, malformed or disconnected call leaves a filling batch") {
  serving::Server server({"localhost:0"});
  Must(server.BindGraph("f", "(int32[3])", WithSum, kFullBatches));
  const auto client = StartAndConnect(server);
  Pending<Value> innocent = client->CallAsync("f", {1});

  const CancelSource cancel;
  Pending<Value> cancelled = client->CallAsync("f", {100}, cancel.token());
  AwaitWaiting(server, 2);
  cancel.Cancel();
  CHECK_ERROR(std::move(cancelled).Wait(), kCancelled);
  AwaitWaiting(server, 1);

  auto leaver = ClientOf(server);
  Pending<Value> left = leaver->CallAsync("f", {200});
  AwaitWaiting(server, 2);
  leaver.reset();
  CHECK_ERROR(std::move(left).Wait(), kCancelled, "destroyed");
  AwaitWaiting(server, 1);

  CHECK_ERROR(client->Call("f", {1.5F}), kInvalidArgument, "arg[0]");
  CHECK_ERROR(client->Call("f", {300}, CancelToken::After(absl::Milliseconds(5))),
              kDeadlineExceeded);
  CHECK_ERROR(client->Call("f", {Ints({1, 2, 3, 4})}), kInvalidArgument, "arg[0]", "[3]", "[4]");
  AwaitWaiting(server, 1);

  Pending<Value> second = client->CallAsync("f", {2});
  CHECK(Must(client->Call("f", {3})) == Value(3006));
  CHECK(Get(innocent) == Value(1006));
  CHECK(Get(second) == Value(2006));
}

TEST_CASE("A running batch is cancelled only with the last of its calls") {
  Gate gate;
  serving::Server server({"localhost:0"});
  Must(server.Bind("f", "(int32[3]) -> int32[3]", gate.Echo(), kFullBatches));
  const auto client = StartAndConnect(server);
  const bool one_stays = GENERATE(false, true);
  const CancelSource cancel;
  auto leaver = ClientOf(server);
  Pending<Value> cancelled = client->CallAsync("f", {1}, cancel.token());
  Pending<Value> left = leaver->CallAsync("f", {2});
  Pending<Value> third = client->CallAsync("f", {3}, one_stays ? CancelToken() : cancel.token());
  AwaitRunning(server, 3);
  leaver.reset();
  cancel.Cancel();
  // Once this is answered, the server has read this client's cancellations.
  CHECK_ERROR(client->Call("none"), kNotFound);
  if (one_stays) {
    gate.Open();
    CHECK(Get(third) == Value(3));
  }
  AwaitRunning(server, 0);
}

TEST_CASE("Overload is refused, and the calls that were admitted finish") {
  const Caller call(GENERATE(false, true));
  Gate gate;
  serving::Server server({"localhost:0"});
  const std::string type = call.Of("float32", "1000");
  const std::string signature = Concat("(", type, ") -> ", type);
  const Batching batching = call.options().batching;
  Must(
      server.Bind("calls", signature, gate.Echo(), {.batching = batching, .max_pending_calls = 4}));
  Must(server.Bind("bytes", signature, gate.Echo(),
                   {.batching = batching, .max_pending_bytes = 19'000}));
  Must(server.Start());
  const auto client =
      Must(serving::Client::Connect(server.addresses()[0], {.max_pending_calls = 5}));
  const std::string name = GENERATE("calls", "bytes");
  const Value x = Floats({1000});
  std::vector<Pending<Value>> admitted;
  for (int i = 0; i < 4; ++i) admitted.push_back(client->CallAsync(name, {x}));
  CHECK_ERROR(client->Call(name, {x}), kResourceExhausted, "overloaded", "max_pending_" + name);

  const CancelSource cancel;
  Pending<Value> fifth =
      client->CallAsync(name == "calls" ? "bytes" : "calls", {x}, cancel.token());
  CHECK_ERROR(client->Call(name, {x}), kResourceExhausted, "the client has 5 calls");
  cancel.Cancel();
  gate.Open();
  for (Pending<Value>& result : admitted) CHECK(Get(result) == x);
  CHECK(Must(call(*client, name, {x})) == x);
}

}  // namespace
}  // namespace muster::testing
