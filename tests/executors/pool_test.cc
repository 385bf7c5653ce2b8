#include <mutex>
#include <random>
#include <stdexcept>
#include <thread>

#include "muster/executors/context.h"
#include "muster/executors/data_resolver.h"
#include "muster/executors/observer.h"
#include "tests/executors/stacks.h"

namespace muster::testing {
namespace {

// Stands for the network before a worker. `fate` decides what becomes of each Compute.
class FaultyLink final : public Executor {
 public:
  enum class Fate : uint8_t { kDeliver, kRefuse, kLoseReply, kSilence, kDelay, kRepeat };

  FaultyLink(std::shared_ptr<Executor> worker, std::function<Fate()> fate)
      : worker_(std::move(worker)), fate_(std::move(fate)) {}

  Handle CreateValue(Value value) override { return worker_->CreateValue(std::move(value)); }
  Handle CreateTuple(std::vector<Handle> elements, Names names) override {
    return worker_->CreateTuple(std::move(elements), std::move(names));
  }
  Handle CreateSelection(Handle source, Selector selector) override {
    return worker_->CreateSelection(std::move(source), std::move(selector));
  }
  Handle CreateCall(Handle function, std::optional<Handle> argument,
                    const CallOptions& options) override {
    auto call = std::make_shared<Call>();
    call->send = [=, this] { return worker_->CreateCall(function, argument, options); };
    return Handle(call);
  }

  Pending<Value> Compute(Handle value, const CancelToken& cancel) override {
    std::unique_lock lock(mutex_);
    const Fate fate = fate_();
    lock.unlock();
    if (fate == Fate::kRefuse) return absl::UnavailableError("connection refused");
    const auto& send = value.As<Call>()->send;
    if (fate == Fate::kRepeat) static_cast<void>(worker_->Compute(send(), cancel));
    Promise<Value> promise;
    Pending<Value> pending = promise.pending();
    worker_->Compute(send(), cancel)
        .OnReady([fate, cancel, promise = std::move(promise)](absl::StatusOr<Value> reply) mutable {
          if (fate == Fate::kLoseReply)
            return promise.Set(absl::UnavailableError("connection reset"));
          if (fate != Fate::kDelay && fate != Fate::kSilence) return promise.Set(std::move(reply));
          Scheduler::Default()->PostBlocking([=, promise = std::move(promise)]() mutable {
            do {
              std::this_thread::sleep_for(std::chrono::milliseconds(2));
            } while (fate == Fate::kSilence && !cancel.cancelled());
            promise.Set(fate == Fate::kSilence ? cancel.status() : reply);
          });
        });
    return pending;
  }

 private:
  struct Call final : Handle::State {
    std::function<Handle()> send;
  };

  const std::shared_ptr<Executor> worker_;
  std::mutex mutex_;
  const std::function<Fate()> fate_;
};
using Fate = FaultyLink::Fate;

Worker Faulty(std::string name, std::function<Fate()> fate,
              std::shared_ptr<Executor> worker = Federating({})) {
  return {std::move(name), std::make_shared<FaultyLink>(std::move(worker), std::move(fate))};
}

// Holds the data "N", whose value is N, for some numbers.
class Shelf final : public DataResolver {
 public:
  explicit Shelf(std::function<bool(int)> holds) : holds_(std::move(holds)) {}
  bool Holds(const Computation::Data& data) const override { return holds_(std::stoi(data.uri)); }
  absl::StatusOr<Value> Resolve(const Computation::Data& data, const std::optional<Type>&,
                                const CancelToken&) const override {
    return Holds(data) ? absl::StatusOr<Value>(std::stoi(data.uri))
                       : absl::NotFoundError("not here");
  }

 private:
  std::function<bool(int)> holds_;
};

std::shared_ptr<Executor> Holder(std::function<bool(int)> holds) {
  return Federating({}, MakeEagerExecutor({}, std::make_shared<Shelf>(std::move(holds))));
}

Value References(int count) {
  std::vector<Value> members;
  for (int i = 0; i < count; ++i) {
    members.emplace_back(
        Computation(Computation::Data{.uri = std::to_string(i)}, Type::Tensor(DType::kInt32)));
  }
  return Value::AtClients(std::move(members));
}

Computation Sum() { return Function("{int32}@CLIENTS", FederatedSum); }

TEST_CASE("A pool refuses bad settings") {
  const Worker worker{"a", Federating({})};
  CHECK_ERROR(MakeWorkerPoolFactory({}), kInvalidArgument, "at least one worker");
  CHECK_ERROR(MakeWorkerPoolFactory({worker}, {.local = {.max_fanout = 1}}), kInvalidArgument,
              "max_fanout");
  CHECK_ERROR(MakeWorkerPoolFactory({worker, worker}), kInvalidArgument, "'a' is listed twice");
  CHECK_ERROR(MakeComposingExecutor(nullptr, {worker}, {}), kInvalidArgument, "server");
}

TEST_CASE("Dropped, delayed and repeated messages give the right bits or a clear error") {
  constexpr int kWorkers = 6;
  std::vector<Worker> workers;
  for (int i = 0; i < kWorkers; ++i) {
    workers.push_back(
        Faulty(Concat("worker-", i), [random = std::mt19937(i), first = true]() mutable {
          const std::array faults = {Fate::kRefuse, Fate::kLoseReply, Fate::kDelay, Fate::kRepeat,
                                     Fate::kRepeat};
          const size_t draw = random() % 200;
          // A probe that is never answered would only make the test slow.
          const bool may_be_probe = std::exchange(first, draw < 2 || draw == 199);
          return draw == 199 && !may_be_probe ? Fate::kSilence
                 : draw < 20                  ? faults[draw < 2 ? draw : 2 + draw % 3]
                                              : Fate::kDeliver;
        }));
  }
  const Context pool(
      Must(MakeWorkerPoolFactory(workers, {.faults = {.range_timeout = absl::Milliseconds(200)}})),
      7);
  const Context local(Must(MakeLocalExecutorFactory()), 7);
  const Computation round = OrderSensitiveRound();
  int right = 0;
  for (int i = 0; i < 300; ++i) {
    const Value expected = Must(local.Invoke(round, Numbers(1 + i % 13)));
    const absl::StatusOr<Value> got = pool.Invoke(round, Numbers(1 + i % 13));
    if (got.ok()) {
      CHECK(*got == expected);
      ++right;
    } else {
      CHECK_ERROR(got, kAborted, "worker-");
    }
  }
  CHECK(right > 250);
}

TEST_CASE("With no worker left the call names each, and one that comes back is used again") {
  std::atomic<bool> up = false;
  const auto e = Composing({Faulty("alpha", [&] { return up ? Fate::kDeliver : Fate::kRefuse; }),
                            Faulty("beta", [] { return Fate::kRefuse; })},
                           {.num_clients = 4, .faults = {.patience = absl::Seconds(3)}});
  CHECK_ERROR(Apply(*e, Sum(), Numbers(4)), kAborted, "alpha: connection refused",
              "beta: connection refused");
  up = true;
  CHECK(Must(Apply(*e, Sum(), Numbers(4))) == Value::AtServer(6));
}

TEST_CASE(
    "A range that keeps killing workers is given up, and a computation's failure is not retried") {
  int messages = 0;
  const auto deadly = Composing(
      {Faulty("a", [&] { return ++messages % 2 == 1 ? Fate::kDeliver : Fate::kLoseReply; })},
      {.num_clients = 1, .faults = {.max_tries = 3}});
  CHECK_ERROR(Apply(*deadly, Sum(), Numbers(1)), kAborted, "after losing 3 workers",
              "connection reset");

  const Counter counter;
  const auto worker = Federating({}, MakeEagerExecutor({.ops = counter.ops}));
  const Computation failing = Function("{int32}@CLIENTS", [](const Expr& x) {
    return FederatedSum(
        FederatedMap(x, [](const Expr& i) { return FloorDivide(1, Counter::Counted(i)); }));
  });
  CHECK_ERROR(
      Apply(*Composing({{"a", worker}, {"b", worker}}, {.num_clients = 1}), failing, Numbers(1)),
      kInvalidArgument, "FloorDiv");
  CHECK(*counter.runs == 1);
}

TEST_CASE("A coordinator without workers is offered no range, and costs no try") {
  const auto empty = [](std::string name) {
    const Worker dead = Faulty("dead", [] { return Fate::kRefuse; });
    return Worker{std::move(name), Composing({dead}, {.faults = {.patience = absl::Hours(1)}})};
  };
  const ComposingOptions options{.num_clients = 40,
                                 .faults = {.patience = absl::Milliseconds(50), .max_tries = 1}};
  const auto pool = Composing({empty("x"), empty("y"), {"z", Federating({})}}, options);
  for (int i = 0; i < 5; ++i) CHECK(Must(Apply(*pool, Sum(), Numbers(40))) == Value::AtServer(780));

  CHECK_ERROR(Apply(*Composing({empty("x")}, options), Sum(), Numbers(40)), kAborted,
              "x: it is a coordinator without workers", "dead: connection refused");
}

TEST_CASE(
    "A holder that is lost behind a coordinator ends the call, or only its clients are left out") {
  // It dies at each point in turn. A whole call is a probe, three queries and a range.
  const int answers = GENERATE(range(1, 6));
  const Worker dying = Faulty(
      "b", [answers, n = 0]() mutable { return ++n <= answers ? Fate::kDeliver : Fate::kRefuse; },
      Holder([](int n) { return n == 1; }));
  const Worker others{"a", Holder([](int n) { return n != 1; })};
  FaultOptions faults{.patience = absl::Milliseconds(50)};
  int64_t contributed = 3;
  const bool may_skip = GENERATE(false, true);
  if (may_skip)
    faults.on_missing_clients = [&](const Shortfall& s) { contributed = s.contributed; };
  const auto pool =
      Composing({{"x", Composing({others, dying}, {})}}, {.num_clients = 3, .faults = faults});
  const absl::StatusOr<Value> sum = Apply(*pool, Sum(), References(3));
  if (answers == 5) {
    CHECK(Must(sum) == Value::AtServer(0 + 1 + 2));
  } else if (may_skip) {
    CHECK(Must(sum) == Value::AtServer(0 + 2));
    CHECK(contributed == 2);
  } else {
    CHECK_ERROR(sum, kAborted, "no worker is left", "b: connection refused");
  }
}

TEST_CASE("Coordinators that all list each other reach each worker, and do not recurse") {
  const int count = GENERATE(1, 2, 12);
  const auto listed = std::make_shared<std::vector<Worker>>();
  const auto refresh = [weak = std::weak_ptr(listed)] {
    const auto workers = weak.lock();
    return workers ? *workers : std::vector<Worker>();
  };
  const Counter counter;
  const Worker worker{"worker", Federating({}, MakeEagerExecutor({.ops = counter.ops}))};
  for (int i = 0; i < count; ++i) {
    const auto factory = Must(MakeWorkerPoolFactory({worker}, {.refresh = refresh}));
    listed->push_back({Concat("coordinator-", i), Must(factory->Create({}))});
  }
  const Computation sum = Function("{int32}@CLIENTS", [](const Expr& x) {
    return FederatedSum(FederatedMap(x, Counter::Counted));
  });
  listed->push_back(worker);
  for (const int entry : {0, count - 1}) {
    *counter.runs = 0;
    const auto pool = Composing({(*listed)[entry]}, {.num_clients = 30});
    CHECK(Must(Apply(*pool, sum, Numbers(30))) == Value::AtServer(435));
    CHECK(*counter.runs == 30);
  }
  // The pools refer to each other until a refresh has emptied their lists.
  for (const Worker& coordinator : std::exchange(*listed, {})) coordinator.executor->Close();
}

TEST_CASE("A meter counts on a pool what it counts locally") {
  const auto measure = [](const auto& make_factory) {
    const auto meter = std::make_shared<SizeMeter>();
    const Context context(Must(make_factory(LocalOptions{.observer = meter})));
    Must(context.Invoke(OrderSensitiveRound(), Numbers(150)));
    return meter->aggregated();
  };
  // Its first range runs, and then runs again elsewhere.
  const Worker lossy =
      Faulty("lossy", [n = 0]() mutable { return ++n == 2 ? Fate::kLoseReply : Fate::kDeliver; });
  const std::vector<Worker> workers = {
      lossy, {"x", Composing({{"a", Federating({})}, {"b", Federating({})}}, {})}};
  const SizeMeter::Size local = measure(MakeLocalExecutorFactory);
  CHECK(local.bytes >= 2 * 150 * 8 * 4);
  CHECK(measure([&](const LocalOptions& options) {
          return MakeWorkerPoolFactory(workers, {.local = options});
        }) == local);
}

TEST_CASE("A pool follows the list of its workers as it changes") {
  const Worker old = Faulty("old", [] { return Fate::kRefuse; });
  const Worker fresh{"new", Federating({})};
  const Context pool(Must(MakeWorkerPoolFactory({old}, {.refresh = [&, asked = 0]() mutable {
                                                  return std::vector{++asked < 3 ? old : fresh};
                                                }})));
  CHECK(Must(pool.Invoke(Sum(), Numbers(4))) == Value::AtServer(6));
}

TEST_CASE("A list of workers that throws fails the call") {
  const auto refresh = []() -> std::vector<Worker> { throw std::runtime_error("no such host"); };
  const Context pool(Must(MakeWorkerPoolFactory({{"a", Federating({})}}, {.refresh = refresh})));
  CHECK_ERROR(pool.Invoke(Sum(), Numbers(4)), kInternal, "no such host");
}

TEST_CASE("Large clients start first, and that changes no bit and no error") {
  const Computation round = Function("{float32[?]}@CLIENTS", [](const Expr& x) {
    return FederatedSum(FederatedMap(x, [](const Expr& own) {
      Assert(Min(own) > 0, "not positive");
      return Sum(Log(own));
    }));
  });
  const int clients = GENERATE(21, 333);
  std::vector<Value> members;
  for (int i = 0; i < clients; ++i) {
    const bool large = i == 7 || i == 19 || i == clients - 1;
    members.emplace_back(
        Tensor::Vector<float>(std::vector(large ? 9000 + i : 3, 1.5F + static_cast<float>(i))));
  }
  const auto pool =
      Composing({{"a", Federating({})}, {"b", Federating({})}}, {.num_clients = clients});
  CHECK(Must(Apply(*pool, round, Value::AtClients(members))) ==
        Must(Apply(*Federating({.num_clients = clients}), round, Value::AtClients(members))));

  members[2] = Tensor::Vector({-1.0F});
  members.back() = Tensor::Vector<float>(std::vector(20'000, -1.0F));
  CHECK_ERROR(Apply(*pool, round, Value::AtClients(members)), kInvalidArgument, "[client 2]");
}

TEST_CASE("Clients go to the workers that have their data") {
  const auto third = [](int which) { return Holder([=](int n) { return n % 3 == which; }); };
  const Worker a{"a", third(0)};
  const Worker b{"b", third(1)};
  const Worker c{"c", third(2)};
  const auto run = [](std::vector<Worker> workers, const Computation& f, int clients,
                      FaultOptions faults = {}) {
    faults.patience = absl::Milliseconds(50);
    return Apply(*Composing(std::move(workers), {.num_clients = clients, .faults = faults}), f,
                 References(clients), {RandomKey::FromSeed(1)});
  };
  const Computation round = OrderSensitiveRound();
  const Value local =
      Must(Apply(*Federating({.num_clients = 400}), round, Numbers(400), {RandomKey::FromSeed(1)}));
  const Value spread = Must(run({a, b, c}, round, 400));
  CHECK(Must(run({c, a, b}, round, 400)) == spread);
  CHECK(spread[1] == local[1]);
  CHECK(Must(run({{"all", Holder([](int) { return true; })}}, round, 400)) == local);
  CHECK(Must(run({a, {"middle", Composing({b, c}, {})}}, Sum(), 10)) == Value::AtServer(45));
  CHECK(Must(run({a, b, c}, Function("{int32}@CLIENTS", [](const Expr& x) { return x; }), 7)) ==
        Numbers(7));

  CHECK_ERROR(run({a, c}, Sum(), 10), kNotFound, "data('1') for client 1");
  const Worker gone = Faulty("b", [] { return Fate::kRefuse; }, b.executor);
  CHECK_ERROR(run({a, gone, c}, Sum(), 10), kAborted, "client 1", "b: connection refused");

  // This one answers a probe and says what it has, and then dies.
  const Worker dying = Faulty(
      "b", [n = 0]() mutable { return ++n <= 2 ? Fate::kDeliver : Fate::kRefuse; }, b.executor);
  for (const Worker& lost : {gone, dying}) {
    Shortfall shortfall;
    CHECK(Must(run({a, lost, c}, Sum(), 10, {.on_missing_clients = [&](const Shortfall& s) {
                     shortfall = s;
                   }})) == Value::AtServer(45 - 1 - 4 - 7));
    CHECK((shortfall.contributed == 7 && shortfall.expected == 10));
  }
}

}  // namespace
}  // namespace muster::testing
