// Stacks that are put together by hand.

#include <mutex>
#include <set>

#include "muster/executors/call_origin.h"
#include "muster/executors/context.h"
#include "tests/executors/stacks.h"
#include "tests/executors/support/contract.h"

namespace muster::testing {
namespace {

Computation Sum() { return Function("{int32}@CLIENTS", FederatedSum); }

absl::StatusOr<Value> CountClients(Executor& executor) {
  return Apply(executor, Sum(), Value::AtAllClients(1));
}

TEST_CASE("A pool completes each bare executor into a stack") {
  const std::vector<Worker> bare = {
      {"eager", MakeEagerExecutor()},
      {"concurrent", MakeConcurrentExecutor(MakeEagerExecutor())},
      {"lambda", MakeLambdaExecutor(MakeEagerExecutor())},
      {"own layer", std::make_shared<HandlesOnly>(MakeEagerExecutor())}};
  const Value local = Must(
      Context(Must(MakeLocalExecutorFactory()), 1).Invoke(OrderSensitiveRound(), Numbers(140)));
  for (const Worker& worker : bare) {
    INFO(worker.name);
    const auto factory = Must(MakeWorkerPoolFactory({worker}));
    CHECK(Must(Context(factory, 1).Invoke(OrderSensitiveRound(), Numbers(140))) == local);
  }
  std::vector<Worker> mixed = bare;
  mixed.push_back({"whole", Federating({})});
  CheckExecutorContract(*Composing(mixed, {.num_clients = 7}), {.num_clients = 7});
}

TEST_CASE("A composing executor that is given no count takes the sum of its children's") {
  const auto worker = [](int clients) {
    return Worker{.executor = Federating({.num_clients = clients})};
  };
  const auto middle = [&] {
    return Worker{.executor = Composing({worker(2), worker(2), worker(2)}, {})};
  };
  CHECK(Must(CountClients(*Composing({middle(), middle()}, {}))) == Value::AtServer(12));

  const Worker none{.executor = Composing({worker(0), {.executor = MakeEagerExecutor()}}, {})};
  const auto uneven = Composing({none, worker(3), middle()}, {});
  CHECK(Must(Apply(*uneven, Sum(), Numbers(9))) == Value::AtServer(36));
  CHECK_ERROR(Apply(*uneven, Sum(), Numbers(8)), kInvalidArgument, "8 clients", "has 9");

  CHECK(Must(CountClients(*Composing({middle()}, {.num_clients = 4}))) == Value::AtServer(4));
  CHECK(Must(CountClients(*Composing({middle()}, {.num_clients = 0}))) == Value::AtServer(0));
  CHECK_ERROR(CountClients(*none.executor), kInvalidArgument, "no num_clients");
}

TEST_CASE("A child that cannot say how many clients it has fails the call, and is asked again") {
  struct Sleeper final : HandlesOnly {
    using HandlesOnly::HandlesOnly;
    Pending<Value> Compute(Handle value, const CancelToken& cancel) override {
      if (!awake) return absl::UnavailableError("asleep");
      return child_->Compute(std::move(value), cancel);
    }
    std::atomic<bool> awake = false;
  };
  const auto sleeper = std::make_shared<Sleeper>(Federating({.num_clients = 2}));
  const auto e = Composing({{"a", Federating({.num_clients = 1})}, {"b", sleeper}}, {});
  CHECK_ERROR(CountClients(*e), kUnavailable, "asleep", "the child b");
  sleeper->awake = true;
  CHECK(Must(CountClients(*e)) == Value::AtServer(3));
}

TEST_CASE("A stack that lacks a layer says which") {
  const auto eager = MakeEagerExecutor();
  const auto lambda = MakeLambdaExecutor(eager);
  const Computation count = Must(Build(
      [] { return FederatedSum(FederatedEval([] { return Constant(1); }, Placement::kClients)); }));
  const auto federating = MakeFederatingExecutor(lambda, lambda, {.num_clients = 2});
  constexpr auto kAboveFederating = "lacks a lambda executor above its federating";
  constexpr auto kAboveEager = "lacks a lambda executor above its eager";

  CHECK_ERROR(Apply(*lambda, Sum(), Numbers(2)), kInvalidArgument, "lacks a federating",
              "federated_sum");
  CHECK_ERROR(Apply(*MakeConcurrentExecutor(eager), Sum(), Numbers(2)), kInvalidArgument,
              kAboveEager);
  CHECK_ERROR(Apply(*federating, Sum(), Numbers(2)), kInvalidArgument, kAboveFederating);
  CHECK_ERROR(federating->Compute(CallOn(*federating, count, {})).Wait(), kInvalidArgument,
              kAboveFederating);

  const Computation identity(Computation::Lambda{"x", Computation(Computation::Reference{"x"})});
  const auto bare_clients = MakeFederatingExecutor(lambda, eager, {.num_clients = 2});
  CHECK_ERROR(
      Apply(*bare_clients, Intrinsic("federated_map"), Value::Tuple({identity, Numbers(2)})),
      kInvalidArgument, kAboveEager, "[client 0]");
}

// The origins of the calls that reach it.
class Origins {
 public:
  void Note() {
    const CallOrigin origin = CurrentCallOrigin();
    const std::lock_guard lock(mutex_);
    seen_.emplace(origin.role, origin.client.value_or(-1));
  }

  std::vector<int64_t> ClientsOf(CallRole role) {
    const std::lock_guard lock(mutex_);
    std::vector<int64_t> clients;
    for (const auto& [each, client] : seen_) {
      if (each == role) clients.push_back(client);
    }
    return clients;
  }

 private:
  std::mutex mutex_;
  std::set<std::pair<CallRole, int64_t>> seen_;
};

class Watcher final : public HandlesOnly {
 public:
  Watcher(Origins& origins, bool direct)
      : HandlesOnly(MakeEagerExecutor()), origins_(origins), direct_(direct) {}

  Handle CreateCall(Handle f, std::optional<Handle> x, const CallOptions& options) override {
    origins_.Note();
    return child_->CreateCall(std::move(f), std::move(x), options);
  }

  std::shared_ptr<DirectCaller> direct_caller() override {
    struct Caller final : DirectCaller {
      Caller(Origins& origins, std::shared_ptr<DirectCaller> below)
          : origins(origins), below(std::move(below)) {}
      absl::StatusOr<Value> Call(const Value& f, std::optional<Value> x, const RandomKey& key,
                                 const CancelToken& cancel) override {
        origins.Note();
        return below->Call(f, std::move(x), key, cancel);
      }
      Origins& origins;
      std::shared_ptr<DirectCaller> below;
    };
    return direct_ ? std::make_shared<Caller>(origins_, child_->direct_caller()) : nullptr;
  }

 private:
  Origins& origins_;
  const bool direct_;
};

TEST_CASE("A layer tells a client's call from an accumulation, and knows the client") {
  Origins origins;
  const auto watcher = std::make_shared<Watcher>(origins, GENERATE(true, false));
  const auto below = GENERATE(true, false) ? watcher : MakeConcurrentExecutor(watcher);
  const auto local = Federating({.num_clients = 5}, below);
  const auto stack = GENERATE(true, false)
                         ? local
                         : MakeLambdaExecutor(Must(MakeComposingExecutor(
                               MakeLambdaExecutor(MakeConcurrentExecutor(watcher)),
                               {{"a", local}, {"b", local}}, {.num_clients = 5})));
  const std::vector<int64_t> all = {0, 1, 2, 3, 4};
  const std::vector<int64_t> nobody = {-1};

  SECTION("in a sum") {
    const Computation squares = Function("{int32}@CLIENTS", [](const Expr& x) {
      return FederatedSum(FederatedMap(x, [](const Expr& own) { return own * own; }));
    });
    CHECK(Must(Apply(*stack, squares, Numbers(5))) == Value::AtServer(30));
    CHECK(origins.ClientsOf(CallRole::kClient) == all);
    CHECK(origins.ClientsOf(CallRole::kMerge) == nobody);
  }
  SECTION("in a fold that cannot be merged") {
    const Computation digits = Function("{int32}@CLIENTS", [](const Expr& x) {
      const auto append = [](const Expr& a, const Expr& b) { return a * 10 + b; };
      return FederatedAggregate(x, Constant(0), append, append, [](const Expr& s) { return s; });
    });
    CHECK(Must(Apply(*stack, digits, Numbers(5, 1))) == Value::AtServer(12345));
    CHECK(origins.ClientsOf(CallRole::kClient).empty());
  }
  CHECK(origins.ClientsOf(CallRole::kAccumulate) == all);
  CHECK(origins.ClientsOf(CallRole::kOther) == nobody);
}

}  // namespace
}  // namespace muster::testing
