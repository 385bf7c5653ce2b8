// What functions may take, give and use, and how calls fail.

#include <numeric>
#include <stdexcept>

#include "muster/base/scheduler.h"
#include "muster/serialization/file.h"
#include "tests/serving/fixtures.h"

namespace muster::testing {
namespace {

TEST_CASE("A signature reads as it prints") {
  for (const char* text : {"()", "() -> <>", "(x=int32[4],<str,bool>) -> float32[4,?]",
                           "((int32 -> int32)) -> {int32}@CLIENTS"}) {
    CHECK(Must(serving::Signature::Parse(text)).ToString() == text);
  }
  for (const char* text : {"", "int32", "(int32", "(int32) int32", "(int32) ->", "(int33)"}) {
    CHECK_ERROR(serving::Signature::Parse(text), kInvalidArgument);
  }
}

TEST_CASE("Clients learn the functions, and call them on every address") {
  const ScratchFolder folder;
  serving::Server server({"localhost:0", "unix:" + folder / "socket"});
  Must(server.BindGraph("twice", "(x=int32)", Twice));
  Must(server.Bind("first", "(int32[4], str[4,2]) -> int32[4]", First, kFullBatches));
  Must(server.Start());
  REQUIRE(server.addresses().size() == 2);
  for (const std::string& address : server.addresses()) {
    const auto client = Must(serving::Client::Connect(address));
    const std::vector<serving::FunctionInfo> functions = client->functions();
    REQUIRE(functions.size() == 2);
    CHECK(functions[0].name == "first");
    CHECK(functions[0].batch_size == 4);
    CHECK(functions[0].RowSignature().ToString() == "(int32,str[2]) -> int32");
    CHECK(functions[1].signature.ToString() == "(x=int32) -> int32");
    CHECK(functions[1].batch_size == 0);

    Pending<Value> later = client->CallAsync("twice", {4});
    CHECK(Must(client->Call("twice", {21})) == Value(42));
    CHECK(Get(later) == Value(8));
  }
}

TEST_CASE("Nested tuples and strings keep their structure") {
  const Caller call(GENERATE(false, true));
  const std::string nest = Concat("<a=", call.Of("int32"), ",b=<", call.Of("str", "2"), ",<>>>");
  const std::string parameters = Concat("(", nest, ",", call.Of("str"), ")");
  serving::Server server({"localhost:0"});
  const auto graph = [](const Expr& x, const Expr& y) { return Tuple({{"y", y}, {"x", x}}); };
  const auto callable = [](Arguments arguments, const CancelToken&) -> Result {
    if (arguments[0].Find("a") == nullptr) return absl::InternalError("the names are missing");
    return Value::Tuple({arguments[1], arguments[0]});
  };
  Must(server.BindGraph("graph", parameters, graph, call.options()));
  Must(server.Bind("callable", Concat(parameters, "-> <y=", call.Of("str"), ",x=", nest, ">"),
                   callable, call.options()));
  const auto client = StartAndConnect(server);

  const Value inner =
      Value::Tuple({Tensor::Vector<std::string>({"", std::string("\0\xff", 2)}), Value()});
  const Value expected = Value::Tuple({"héllo", Value::Tuple({7, inner}, {"a", "b"})}, {"y", "x"});
  for (const char* name : {"graph", "callable"}) {
    CHECK(Must(call(*client, name, {Value::Tuple({7, inner}), "héllo"})) == expected);
  }
}

TEST_CASE("A function may take nothing, return nothing, or return an empty tuple") {
  const Caller call(GENERATE(false, true));
  const std::string one = Concat("(", call.Of("int32"), ")");
  serving::Server server({"localhost:0"});
  const auto total = Must(server.AddVariable("total", 0));
  const auto add = [&](const Expr& x) { total.InGraph().AssignAdd(Sum(x)); };
  const auto add_and_give_empty = [&](const Expr& x) {
    add(x);
    return Expr();
  };
  const auto empty = [](const Arguments&, const CancelToken&) { return Value(); };
  Must(server.BindGraph("constant", "()", [] { return Constant(Ints({1, 2})); }));
  Must(server.BindGraph("graph_nothing", one, add, call.options()));
  Must(server.BindGraph("graph_empty", one, add_and_give_empty, call.options()));
  Must(server.Bind("callable_nothing", one, empty, call.options()));
  Must(server.Bind("callable_empty", one + " -> <>", empty, call.options()));
  Must(server.Bind("idle", "()", empty));
  const auto client = StartAndConnect(server);

  CHECK(Must(client->Call("constant")) == Ints({1, 2}));
  CHECK(Must(client->Call("idle")) == Value());
  for (const std::string kind : {"graph", "callable"}) {
    CHECK(Must(client->Find(kind + "_nothing")).signature.result == std::nullopt);
    CHECK(Must(client->Find(kind + "_empty")).signature.result == Type());
    CHECK(Must(call(*client, kind + "_nothing", {1})) == Value());
    CHECK(Must(call(*client, kind + "_empty", {10})) == Value());
  }
  CHECK(Must(total.Read()) == Value(11 * call.rows()));
}

TEST_CASE("The next call sees what the host assigned") {
  const Caller call(GENERATE(false, true));
  const std::string one = Concat("(", call.Of("int32"), ")");
  serving::Server server({"localhost:0"});
  const auto line = Must(server.AddVariable("line", Value::Tuple({1, 0}, {"slope", "offset"})));
  const Computation scale = Must(Build(Concat("<", call.Of("int32"), ",int32>"),
                                       [](const Expr& x, const Expr& slope) { return x * slope; }));
  Must(server.BindGraph("inline", one, [&](const Expr& x) {
    const Expr now = line.InGraph().Read();
    return x * now["slope"] + now["offset"] + 100;
  }));
  Must(server.BindGraph("calling", one, [&](const Expr& x) {
    const Expr now = line.InGraph().Read();
    return muster::Call(scale, Tuple({x, now["slope"]})) + now["offset"] + 100;
  }));
  const auto client = StartAndConnect(server);
  for (int slope = 0; slope < 20; ++slope) {
    Must(line.Assign(Value::Tuple({slope, -slope})));
    for (const char* name : {"inline", "calling"}) {
      CHECK(Must(call(*client, name, {5})) == Value(4 * slope + 100));
    }
  }
  CHECK_ERROR(line.Assign(Value::Tuple({1.F, 2})), kInvalidArgument, "int32", "float32");
  CHECK_ERROR(server.AddVariable("line", 0), kAlreadyExists, "'line'");
}

TEST_CASE("A call never sees half of an assignment") {
  serving::Server server({"localhost:0"});
  const auto pair = Must(server.AddVariable("pair", Value::Tuple({0, 0, 0})));
  Must(server.BindGraph("gap", "()", [&] {
    const Expr now = pair.InGraph().Read();
    return (now[0] * 3 - now[1] * 2) - now[2];
  }));
  const auto client = StartAndConnect(server);
  const std::jthread host([&](const std::stop_token& stop) {
    for (int i = 0; !stop.stop_requested(); ++i) {
      pair.Assign(Value::Tuple({i % 1000, i % 1000, i % 1000})).IgnoreError();
    }
  });
  std::vector<Pending<Value>> gaps;
  for (int i = 0; i < 2000; ++i) gaps.push_back(client->CallAsync("gap"));
  CHECK(std::ranges::all_of(gaps, [](Pending<Value>& gap) { return Get(gap) == Value(0); }));
}

TEST_CASE("A graph's own variable is fresh on each call, beside a shared one") {
  serving::Server server({"localhost:0"});
  const auto calls = Must(server.AddVariable("calls", 0));
  Must(server.BindGraph("count", "()", [&] {
    const Queue own(Type::Tensor(DType::kInt32), 5);
    own.Enqueue(1);
    calls.InGraph().AssignAdd(1);
    return Tuple({own.Size(), calls.InGraph().Read()});
  }));
  const auto client = StartAndConnect(server);
  CHECK(Must(client->Call("count")) == Value::Tuple({1, 1}));
  CHECK(Must(client->Call("count")) == Value::Tuple({1, 2}));
}

TEST_CASE("A full queue blocks calls, and takes no compute thread") {
  const Caller call(GENERATE(false, true));
  serving::Server server({"localhost:0"},
                         {.engine = {.scheduler = std::make_shared<Scheduler>(1)}});
  const auto queue = Must(server.AddQueue("queue", Type::Tensor(DType::kInt32), 2));
  Must(server.BindGraph(
      "put", Concat("(", call.Of("int32"), ")"),
      [&](const Expr& x) { queue.InGraph().EnqueueMany(Reshape(x, {-1})); }, call.options()));
  Must(server.BindGraph("take", "()", [&] { return queue.InGraph().Dequeue(); }));
  Must(server.BindGraph("loop", "(int32)", [](const Expr& n) {
    return While(0, [&](const Expr& i) { return i < n; }, [](const Expr& i) { return i + 1; });
  }));
  const auto client = StartAndConnect(server);

  Must(queue.EnqueueMany(Ints({-1, -2})));
  constexpr int kCalls = 200;
  std::vector<Pending<Value>> puts;
  for (int i = 0; i < kCalls; ++i) puts.push_back(client->CallAsync("put", {i}));
  AwaitRunning(server, kCalls);
  CHECK(Must(client->Call("loop", {10})) == Value(10));  // On the one compute thread.
  CHECK(std::ranges::none_of(puts, &Pending<Value>::ready));
  CHECK(Must(queue.Size()) == 2);

  CHECK(Must(queue.DequeueMany(2)) == Ints({-1, -2}));
  std::vector<int> taken;
  for (int i = 0; i < kCalls; ++i) taken.push_back(Must(queue.Dequeue()).tensor().scalar<int>());
  std::vector<int> all(kCalls);
  std::iota(all.begin(), all.end(), 0);
  CHECK(std::ranges::is_permutation(taken, all));
  for (Pending<Value>& put : puts) CHECK(Get(put) == Value());

  Pending<Value> take = client->CallAsync("take");
  AwaitRunning(server, 1);
  Must(queue.Enqueue(7));
  CHECK(Get(take) == Value(7));
  CHECK_ERROR(queue.Dequeue(CancelToken::After(absl::Milliseconds(1))), kDeadlineExceeded);
  Must(queue.Close());
  CHECK_ERROR(queue.Dequeue(), kOutOfRange, "closed");
}

TEST_CASE("A graph may name a CPU, and no other device") {
  const Caller call(GENERATE(false, true));
  serving::Server server({"localhost:0"});
  const auto bind = [&](const std::string& device) {
    return server.BindGraph(device, Concat("(", call.Of("int32"), ")"), [&](const Expr& x) {
      const DeviceScope scope(device);
      return x + 1;
    });
  };
  Must(bind("/device:CPU:0"));
  Must(bind("/cpu:1"));
  CHECK_ERROR(bind("/gpu:0"), kInvalidArgument, "CPU", "GPU:0");
  const auto client = StartAndConnect(server);
  CHECK(Must(call(*client, "/device:CPU:0", {1})) == Value(2));
  CHECK(Must(call(*client, "/cpu:1", {2})) == Value(3));
}

TEST_CASE("Saved and federated computations are served") {
  serving::Server server({"localhost:0"});
  Must(server.Bind("squares",
                   Must(LoadComputation("tests/serialization/data/sum_of_squares.muster"))));
  Must(server.Bind("minus", Must(Build("<a=int32,b=int32>",
                                       [](const Expr& a, const Expr& b) { return a - b; }))));
  const auto count = [] { return FederatedSum(FederatedValue(1, Placement::kClients)); };
  Must(server.Bind("count", Must(Build(count)), {.num_clients = 7}));
  const auto unknown = [] { return RawOp("NoSuchOp", {}, {}, Type::Tensor(DType::kInt32)); };
  CHECK_ERROR(server.BindGraph("unknown", "()", unknown), kUnimplemented, "NoSuchOp");
  const auto client = StartAndConnect(server);
  CHECK(Must(client->Call("squares", {Value::AtClients({1, 2, 3})})) == Value::AtServer(14));
  CHECK(Must(client->Call("minus", {5, 3})) == Value(2));
  CHECK(Must(client->Call("count")) == Value::AtServer(7));
}

TEST_CASE("A 40 MB argument goes there and back, in small messages") {
  const Caller call(GENERATE(false, true));
  const std::string type = call.Of("int32", "10000000");
  serving::Server server({"localhost:0"},
                         {.max_value_bytes = 50'000'000, .max_message_bytes = 1 << 20});
  Must(server.Bind("echo", Concat("(", type, ") -> ", type), First, call.options()));
  const auto client = StartAndConnect(server);
  Tensor large = Must(Tensor::Allocate(DType::kInt32, {10'000'000}));
  std::iota(large.mutable_data<int32_t>(), large.mutable_data<int32_t>() + large.size(), 0);
  CHECK_ERROR(client->Call("echo", {large, large}), kResourceExhausted, "50000000");
  CHECK((Must(call(*client, "echo", {large})) == Value(large)));
}

TEST_CASE("A bad call says what was expected and what came, and the server serves on") {
  const Caller call(GENERATE(false, true));
  serving::Server server({"localhost:0"});
  const auto checked = [](const Expr& x, const Expr& pair) {
    Assert(All(pair[0] > 0), "n must be positive");
    return x;
  };
  const std::string parameters =
      Concat("(", call.Of("float32", "4,3"), ",<n=", call.Of("int32"), ">)");
  Must(server.BindGraph("f", parameters, checked, call.options()));
  const auto misbehave = [](Arguments arguments, const CancelToken&) -> Result {
    const int how = arguments[0].tensor().values<int32_t>()[0];
    if (how == 0) throw std::runtime_error("a thrown error");
    if (how == 1) return absl::DataLossError("a returned error");
    return Value("text");
  };
  Must(server.Bind("g", Concat("(", call.Of("int32"), ") -> ", call.Of("int32")), misbehave,
                   call.options()));
  const auto client = StartAndConnect(server);

  const Value x = Floats({4, 3});
  const Value n = Value::Tuple({1});
  const auto f = [&](const Arguments& arguments) {
    const Result result = call(*client, "f", arguments);
    CHECK(Must(call(*client, "f", {x, n})) == x);
    return result;
  };
  CHECK_ERROR(f({x}), kInvalidArgument, "takes 2 arguments", "got 1");
  CHECK_ERROR(f({x, n, n}), kInvalidArgument, "takes 2 arguments", "got 3");
  CHECK_ERROR(f({Ints({1}), n}), kInvalidArgument, "arg[0]", "float32", "int32");
  CHECK_ERROR(f({Floats({5}), n}), kInvalidArgument, "arg[0]", "rank 2", "rank 1", "[4,3]", "[5]");
  CHECK_ERROR(f({Floats({3, 4}), n}), kInvalidArgument, "arg[0]", "[4,3]", "[3,4]");
  CHECK_ERROR(f({x, 1}), kInvalidArgument, "arg[1]", "<n=int32>", "is int32");
  CHECK_ERROR(f({x, Value::Tuple({1.F})}), kInvalidArgument, "arg[1][0]", "int32", "float32");
  CHECK_ERROR(f({x, Value::Tuple({1}, {"m"})}), kInvalidArgument, "arg[1][0]", "n=", "'m'");
  CHECK_ERROR(f({x, Value::Tuple({0})}), kInvalidArgument, "n must be positive");
  CHECK_ERROR(client->Call("h"), kNotFound, "'h'", "'f', 'g'");
  CHECK_ERROR(client->Find("h"), kNotFound, "'h'", "'f', 'g'");
  CHECK_THAT(call(*client, "g", {0}).status().ToString(), Catch::Contains("a thrown error"));
  CHECK_ERROR(call(*client, "g", {1}), kDataLoss, "a returned error");
  CHECK_ERROR(call(*client, "g", {2}), kInvalidArgument, "result", "int32", "str");
  Must(f({x, n}));
}

TEST_CASE("A client takes one well-formed address") {
  for (const char* several :
       {"localhost:1,localhost:2", "localhost:1 unix:/a", "unix:/a, unix:/b"}) {
    CHECK_ERROR(serving::Client::Connect(several), kInvalidArgument, "one address", "got 2");
  }
  CHECK_ERROR(serving::Client::Connect(""), kInvalidArgument, "HOST:PORT");
  CHECK_ERROR(serving::Client::Connect("localhost"), kInvalidArgument, "HOST:PORT", "'localhost'");
  CHECK_ERROR(serving::Client::Connect("localhost:x"), kInvalidArgument, "port", "localhost:x");
  const DeadPort dead(/*listening=*/false);
  CHECK_ERROR(serving::Client::Connect(dead.address()), kUnavailable, dead.address());
  const auto worker = ServeLocal();
  CHECK_ERROR(serving::Client::Connect(worker->address()), kUnimplemented, "serves no functions");
}

TEST_CASE("Mistakes in binding and starting are refused") {
  serving::Server server({"localhost:0"});
  CHECK_ERROR(server.Start(), kFailedPrecondition, "no function");
  CHECK_ERROR(server.BindGraph("", "(int32)", Twice), kInvalidArgument, "name");
  CHECK_ERROR(server.BindGraph("f", "(int32) -> str", Twice), kInvalidArgument, "-> int32");
  CHECK_ERROR(server.BindGraph("f", "()", Twice), kInvalidArgument, "0 parameters", "has 1");
  CHECK_ERROR(server.Bind("f", "()", nullptr), kInvalidArgument, "empty");
  Must(server.BindGraph("f", "(int32) -> int32", Twice));
  CHECK_ERROR(server.BindGraph("f", "(int32)", Twice), kAlreadyExists, "'f'");
  Must(server.Start());
  CHECK_ERROR(server.Start(), kFailedPrecondition, "running");
  CHECK_ERROR(server.BindGraph("g", "(int32)", Twice), kFailedPrecondition, "runs");

  const auto start = [](std::vector<std::string> addresses) {
    serving::Server other(std::move(addresses));
    Must(other.BindGraph("f", "(int32)", Twice));
    return other.Start();
  };
  CHECK_ERROR(start({}), kInvalidArgument, "address");
  CHECK_ERROR(start({"localhost:0", "nonsense"}), kInvalidArgument, "'nonsense'");
  // The port is taken, so nothing would listen even if the address were let through.
  const std::string taken = server.addresses()[0];
  CHECK_ERROR(start({"0.0.0.0" + taken.substr(taken.rfind(':'))}), kInvalidArgument, "mutual TLS");
  CHECK_ERROR(start({"localhost:0", taken}), kUnavailable, "in use");
}

TEST_CASE("With mutual TLS, only a client with a certificate is served") {
  serving::Server server({"localhost:0"}, {.tls = Tls("server", "ca")});
  Must(server.BindGraph("twice", "(int32)", Twice));
  Must(server.Start());
  const auto connect = [&](const std::string& identity) {
    return serving::Client::Connect(
        server.addresses()[0], {.tls = Tls(identity, "ca"), .connect_timeout = absl::Seconds(20)});
  };
  CHECK(Must(Must(connect("client"))->Call("twice", {2})) == Value(4));
  CHECK_ERROR(connect("stranger"), kUnavailable, "certificate");
}

TEST_CASE("With a seed, a server's random draws repeat") {
  const auto draws = [](std::optional<uint64_t> seed) {
    serving::Server server({"localhost:0"}, {.seed = seed});
    Must(server.BindGraph("draw", "()",
                          [] { return RandomUniform(Type::Tensor(DType::kFloat64)); }));
    const auto client = StartAndConnect(server);
    return Value::Tuple({Must(client->Call("draw")), Must(client->Call("draw"))});
  };
  const Value seeded = draws(1);
  CHECK(seeded[0] != seeded[1]);
  CHECK(draws(1) == seeded);
  CHECK(draws(std::nullopt) != seeded);
}

}  // namespace
}  // namespace muster::testing
