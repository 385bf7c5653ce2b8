// A remote executor behaves as a local one does.

#include <latch>
#include <mutex>
#include <numeric>
#include <set>
#include <stdexcept>

#include "absl/strings/cord.h"
#include "muster/executors/call_origin.h"
#include "muster/executors/context.h"
#include "muster/executors/layers.h"
#include "muster/executors/pool.h"
#include "muster/executors/tracing.h"
#include "tests/executors/support/contract.h"
#include "tests/serialization/random_values.h"
#include "tests/service/fixtures.h"

namespace muster::testing {
namespace {

RemoteOptions EachMode() {
  return {.mode = GENERATE(RemoteMode::kStreaming, RemoteMode::kRequestReply)};
}

// A user's own layer, whose hooks run first.
struct Hooked final : Executor {
  Handle CreateValue(Value value) override {
    if (on_value) on_value(value);
    return child->CreateValue(std::move(value));
  }
  Handle CreateCall(Handle f, std::optional<Handle> x, const CallOptions& options) override {
    if (on_call) on_call(options);
    return child->CreateCall(std::move(f), std::move(x), options);
  }
  Handle CreateTuple(std::vector<Handle> elements, Names names) override {
    return child->CreateTuple(std::move(elements), std::move(names));
  }
  Handle CreateSelection(Handle source, Selector selector) override {
    return child->CreateSelection(std::move(source), std::move(selector));
  }
  Pending<Value> Compute(Handle value, const CancelToken& cancel) override {
    return compute ? compute(std::move(value), cancel) : child->Compute(std::move(value), cancel);
  }

  std::shared_ptr<Executor> child = MakeEagerExecutor();
  std::function<void(const Value&)> on_value;
  std::function<void(const CallOptions&)> on_call;
  std::function<Pending<Value>(Handle, const CancelToken&)> compute;
};

TEST_CASE("Contract: remote") {
  RemoteOptions options = EachMode();
  const std::string way = GENERATE("tcp", "unix", "tls");
  const ScratchFolder folder;
  ServerOptions serving;
  if (way == "unix") serving.address = "unix:" + folder / "socket";
  if (way == "tls") {
    serving.tls = Tls("server", "ca");
    options.tls = Tls("client", "ca");
    options.connect_timeout = absl::Seconds(20);
  }
  const auto server = ServeLocal(serving);
  const auto remote = Connect(server->address(), options, 5);
  CheckExecutorContract(*remote, {.num_clients = 5});
  CheckRandomComputations(*remote, {.num_clients = 5}, 20);
}

TEST_CASE("Contract: lambda over remote over tracing") {
  const auto trace = std::make_shared<Trace>();
  const auto server = Must(Server::Start(MakeTracingExecutor(MakeEagerExecutor(), trace)));
  const auto stack = MakeLambdaExecutor(Connect(server->address(), EachMode()));
  CheckExecutorContract(*stack, {});
  CheckRandomComputations(*stack, {}, 20);
  CHECK(trace->events().size() > 100);
}

TEST_CASE("Any value crosses intact, whatever its size") {
  const auto identity = std::make_shared<Hooked>();
  const auto last = std::make_shared<Value>();
  identity->on_value = [last](const Value& value) { *last = value; };
  identity->compute = [last](const Handle&, const CancelToken&) { return *last; };
  const auto server = Must(Server::Start(identity, {.max_message_bytes = 1 << 20}));
  const auto remote = Connect(server->address(), EachMode());

  RandomValues random(6);
  std::vector<int32_t> numbers(1'500'001);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor large = Tensor::Vector<int32_t>(numbers);
  std::vector<Value> values = {
      large, std::string(3 << 20, 's'), Value::AtClients(std::vector<Value>(100'000, 7)),
      Value::Tuple({large.Rows(3, 70'000), 1, Must(Sequence::FromSlices(large))}),
      Computation(Computation::Literal{large})};
  for (int i = 0; i < 100; ++i) values.push_back(random.Next());
  for (const Value& value : values) REQUIRE(Must(Echo(*remote, value)) == value);
}

TEST_CASE("A value that cannot cross fails alone") {
  const auto server = ServeLocal({.max_values_per_session = 8, .max_value_bytes = 2 << 20});
  const auto remote = Connect(server->address(), EachMode());
  const Handle kept = remote->CreateValue(1);
  CHECK_ERROR(Echo(*remote, Tensor::Resource(std::make_shared<Object>())), kInvalidArgument,
              "resource");
  CHECK_ERROR(Echo(*remote, Must(Tensor::Zeros(DType::kInt8, {5 << 20}))), kResourceExhausted,
              "2097152 bytes");
  const Computation mistyped(Computation::Reference{"x"}, Type::Sequence(Type::Sequence(Type())));
  CHECK_ERROR(Echo(*remote, mistyped), kInvalidArgument, "sequence");
  CHECK_ERROR(Connect(server->address())->Compute(kept).Wait(), kInvalidArgument, "another");
  CHECK(Must(remote->Compute(kept).Wait()) == 1);

  const std::vector<Handle> too_many = [&] {
    std::vector<Handle> handles(9);
    for (Handle& handle : handles) handle = remote->CreateValue(1);
    return handles;
  }();
  CHECK_ERROR(remote->Compute(too_many.back()).Wait(), kResourceExhausted, "at most 8");
}

TEST_CASE("A reference is given while a user's executor blocks, and other values go ahead") {
  const auto release = std::make_shared<std::latch>(1);
  const auto blocking = std::make_shared<Hooked>();
  blocking->on_value = [release](const Value& value) {
    if (value == 13) release->wait();
  };
  const auto server = Must(Server::Start(blocking));
  const auto remote = Connect(server->address(), EachMode());
  const Handle pair = remote->CreateTuple({remote->CreateValue(13), remote->CreateValue(1)});
  Pending<Value> blocked = remote->Compute(pair);
  CHECK(Must(Echo(*remote, 2)) == 2);
  CHECK_ERROR(remote->Compute(pair, CancelToken::After(absl::Milliseconds(20))).Wait(),
              kDeadlineExceeded);
  CHECK_FALSE(blocked.ready());
  release->count_down();
  const Value released = Must(std::move(blocked).Wait());
  CHECK(released == Value::Tuple({13, 1}));
}

TEST_CASE("A chain of small calls gives the same sum, whichever thread takes each step") {
  const auto server = Must(Server::Start(Must(MakeLocalExecutorFactory())));
  const auto remote = Connect(server->address(), EachMode());
  const Handle next =
      remote->CreateValue(Must(Build("int32", [](const Expr& x) { return x + 1; })));
  const Handle invert =
      remote->CreateValue(Must(Build("int32", [](const Expr& x) { return FloorDivide(x, x); })));
  Handle sum = remote->CreateValue(0);
  const Handle failed = remote->CreateCall(invert, sum);
  for (int i = 1; i <= 100; ++i) {
    sum = remote->CreateCall(next, sum);
    if (i % 10 == 0) CHECK(Must(remote->Compute(sum).Wait()) == i);
  }
  const Handle pair = remote->CreateTuple({failed, remote->CreateValue(7)});
  CHECK_ERROR(remote->Compute(pair).Wait(), kInvalidArgument, "by zero");
  CHECK(Must(remote->Compute(remote->CreateSelection(pair, size_t{1})).Wait()) == 7);
}

TEST_CASE("A failure keeps its code and payload, and says which worker had it") {
  const auto failing = std::make_shared<Hooked>();
  failing->on_value = [](const Value& value) {
    if (value == 13) throw std::runtime_error("unlucky");
  };
  failing->compute = [](const Handle&, const CancelToken&) {
    absl::Status status = absl::UnavailableError(std::string(20'000, '\xe9'));
    status.SetPayload("example/detail", absl::Cord("why"));
    return status;
  };
  const auto server = Must(Server::Start(failing));
  const auto remote = Connect(server->address(), EachMode());
  const Handle kept = remote->CreateValue(1);
  for (int i = 0; i < 2; ++i) {
    const absl::Status status = remote->Compute(kept).Wait().status();
    CHECK(absl::IsUnavailable(status));
    CHECK(status.GetPayload("example/detail") == absl::Cord("why"));
  }
  CHECK_ERROR(Echo(*remote, 13), kInternal, "unlucky", server->address());
  CHECK(server->stats().sessions == 1);
}

TEST_CASE("A factory's refusal reaches the driver") {
  const auto server = Must(Server::Start(Must(MakeLocalExecutorFactory({.num_clients = 3}))));
  CHECK_ERROR(Echo(*Connect(server->address(), EachMode(), 4), 1), kInvalidArgument, "3", "4");
  CHECK(Eventually([&] { return server->stats().sessions == 0; }));
}

TEST_CASE("Cancelling, a deadline and stopping the server each stop the work") {
  const auto running = std::make_shared<std::atomic<int>>(0);
  const auto watched = std::make_shared<Hooked>();
  watched->compute = [running, child = watched->child](Handle value, const CancelToken& cancel) {
    ++*running;
    absl::StatusOr<Value> result = child->Compute(std::move(value), cancel).Wait();
    --*running;
    return result;
  };
  auto server = Must(Server::Start(watched));
  const RemoteMode mode =
      GENERATE(RemoteMode::kStreaming, RemoteMode::kRequestReply, RemoteMode::kTff);
  const auto remote = Connect(server->address(), {.mode = mode});
  const Handle endless = CallOn(*remote, Function("int32", Endless), {remote->CreateValue(1)});

  const CancelSource source;
  Pending<Value> cancelled = remote->Compute(endless, source.token());
  REQUIRE(Eventually([&] { return *running == 1; }));
  source.Cancel();
  CHECK_ERROR(std::move(cancelled).Wait(), kCancelled);
  REQUIRE(Eventually([&] { return *running == 0; }));

  CHECK_ERROR(remote->Compute(endless, CancelToken::After(absl::Milliseconds(50))).Wait(),
              kDeadlineExceeded);
  REQUIRE(Eventually([&] { return *running == 0; }));

  Pending<Value> stopped = remote->Compute(endless);
  REQUIRE(Eventually([&] { return *running == 1; }));
  const std::string address = server->address();
  server.reset();
  CHECK_ERROR(std::move(stopped).Wait(), kUnavailable, address);
  CHECK(Eventually([&] { return *running == 0; }));
}

TEST_CASE("A call's key travels, and a seeded server numbers the calls that have none") {
  const auto keys = std::make_shared<std::vector<std::optional<RandomKey>>>();
  const auto mutex = std::make_shared<std::mutex>();
  const auto watched = std::make_shared<Hooked>();
  watched->on_call = [keys, mutex](const CallOptions& options) {
    const std::lock_guard lock(*mutex);
    keys->push_back(options.key);
  };
  const auto server = Must(Server::Start(watched, {.seed = 7}));
  const Computation same = Function("int32", [](const Expr& x) { return x; });
  const RandomKey own = RandomKey::FromSeed(3, 4).ForClient(5);
  Must(Apply(*Connect(server->address(), {.mode = RemoteMode::kTff}), same, 1));
  Must(Apply(*Connect(server->address(), EachMode()), same, 1, {own}));
  Must(Apply(*Connect(server->address()), same, 1));
  const std::lock_guard lock(*mutex);
  REQUIRE(keys->size() == 3);
  const Digest argument = Value(1).ComputeDigest();
  CHECK((*keys)[0] == RandomKey::FromSeed(7, 0).WithArguments(argument));
  CHECK((*keys)[1] == own);
  CHECK((*keys)[2]->low == RandomKey::FromSeed(7, 1).WithArguments(argument).low);
}

TEST_CASE("Handles dispose of themselves, and a result outlives its executor") {
  const auto server = ServeLocal();
  auto remote = Connect(server->address(), EachMode(), 3);
  const Computation sum = Function("{int32}@CLIENTS", FederatedSum);
  Handle kept = remote->CreateValue(1);
  for (int i = 0; i < 200; ++i) {
    REQUIRE(Must(Apply(*remote, sum, Numbers(3, i))) == Value::AtServer(3 * i + 3));
  }
  CHECK(Eventually([&] { return server->stats().references == 1; }));
  Pending<Value> last = remote->Compute(std::move(kept));
  remote.reset();
  const Value result = Must(std::move(last).Wait());
  CHECK(result == 1);
  CHECK(Eventually([&] { return server->stats().sessions == 0; }));
}

TEST_CASE("Many threads share one remote executor") {
  const auto server = ServeLocal();
  const auto remote = Connect(server->address(), EachMode());
  const Computation next = Function("int32", [](const Expr& x) { return x + 1; });
  std::atomic<int> right = 0;
  std::vector<std::jthread> threads;
  for (int first = 0; first < 400; first += 50) {
    threads.emplace_back([&, first] {
      for (int i = first; i < first + 50; ++i)
        right += Apply(*remote, next, i).value_or(0) == i + 1;
    });
  }
  threads.clear();
  CHECK(right == 400);
}

TEST_CASE("A driver of TFF's protocol keeps the names that the protocol drops") {
  const auto server = ServeLocal();
  const RemoteOptions options{.mode = RemoteMode::kTff,
                              .tff_dialect = GENERATE(Dialect::kTff87, Dialect::kTff85)};
  const Computation both = Function("{int32}@CLIENTS", [](const Expr& x) {
    return Tuple({{"sum", FederatedSum(x)}, {"most", FederatedMax(x)}});
  });
  const Context context(Must(MakeRemoteExecutorFactory(server->address(), options)));
  CHECK(Must(context.Invoke(both, Numbers(4))).ToString() == "<sum=6@SERVER,most=3@SERVER>");

  const auto remote = Connect(server->address(), options);
  const Handle pair =
      remote->CreateTuple({remote->CreateValue(1), remote->CreateValue(2)}, {"z", "a"});
  CHECK(Must(remote->Compute(remote->CreateSelection(pair, "a")).Wait()) == 2);
  CHECK_ERROR(remote->Compute(remote->CreateSelection(pair, "b")).Wait(), kInvalidArgument, "'b'");
}

TEST_CASE("A computation's failure leaves TFF's service under a code that is not retried") {
  const auto failing = std::make_shared<Hooked>();
  const bool unavailable = GENERATE(true, false);
  failing->compute = [unavailable](const Handle&, const CancelToken&) {
    return unavailable ? absl::UnavailableError("no worker")
                       : absl::FailedPreconditionError("unset");
  };
  const auto server = Must(Server::Start(failing));
  const absl::Status status =
      Echo(*Connect(server->address(), {.mode = RemoteMode::kTff}), 1).status();
  CHECK(status.code() ==
        (unavailable ? absl::StatusCode::kAborted : absl::StatusCode::kInvalidArgument));
}

TEST_CASE("A pool completes remote eager executors, which see each call's origin and may be lost") {
  std::mutex mutex;
  std::set<int64_t> clients_seen;
  const auto layer = std::make_shared<Hooked>();
  layer->child = MakeEagerExecutor();
  layer->on_call = [&](const CallOptions&) {
    const std::lock_guard lock(mutex);
    const CallOrigin origin = CurrentCallOrigin();
    if (origin.role == CallRole::kClient) clients_seen.insert(*origin.client);
  };
  auto first = Must(Server::Start(std::shared_ptr<Executor>(layer)));
  auto second = Must(Server::Start(std::shared_ptr<Executor>(layer)));
  const RemoteOptions options = EachMode();
  const Context pool(Must(MakeWorkerPoolFactory({{"first", Connect(first->address(), options)},
                                                 {"second", Connect(second->address(), options)}},
                                                {.faults = {.patience = absl::ZeroDuration()}})));
  const Computation squares = Function("{int32}@CLIENTS", [](const Expr& x) {
    return FederatedSum(FederatedMap(x, [](const Expr& own) { return own * own; }));
  });
  CHECK(Must(pool.Invoke(squares, Numbers(4))) == Value::AtServer(14));
  CHECK(clients_seen == std::set<int64_t>{0, 1, 2, 3});
  first.reset();
  CHECK(Must(pool.Invoke(squares, Numbers(4))) == Value::AtServer(14));
  second.reset();
  CHECK_ERROR(pool.Invoke(squares, Numbers(4)), kAborted, "first", "second");
}

TEST_CASE("A composing executor asks remote children for their clients") {
  const auto server = ServeLocal();
  const auto composing = MakeLambdaExecutor(
      Must(MakeComposingExecutor(MakeLambdaExecutor(MakeEagerExecutor()),
                                 {{"two", Connect(server->address(), EachMode(), 2)},
                                  {"three", Connect(server->address(), {}, 3)}},
                                 {})));
  CHECK(Must(Apply(*composing, Function("{int32}@CLIENTS", FederatedSum),
                   Value::AtAllClients(1))) == Value::AtServer(5));
}

}  // namespace
}  // namespace muster::testing
