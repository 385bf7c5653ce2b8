#include "tests/executors/stacks.h"

#include <set>

#include "muster/executors/context.h"
#include "muster/executors/observer.h"
#include "muster/executors/tracing.h"
#include "tests/executors/support/contract.h"

namespace muster::testing {
namespace {

void CheckStack(const std::shared_ptr<Executor>& executor, const Abilities& abilities) {
  CheckExecutorContract(*executor, abilities);
  CheckRandomComputations(*executor, abilities, abilities.num_clients < 100 ? 60 : 6);
}

std::shared_ptr<Executor> Local(LocalOptions options, int64_t clients) {
  return Must(
      Must(MakeLocalExecutorFactory(std::move(options)))->Create({{Placement::kClients, clients}}));
}

TEST_CASE("Contract: eager") { CheckStack(MakeEagerExecutor(), {.lambdas = false}); }
TEST_CASE("Contract: concurrent") {
  CheckStack(MakeConcurrentExecutor(MakeEagerExecutor()), {.lambdas = false});
}
TEST_CASE("Contract: lambda") { CheckStack(MakeLambdaExecutor(MakeEagerExecutor()), {}); }
TEST_CASE("Contract: federating alone") {
  CheckStack(MakeFederatingExecutor(MakeEagerExecutor(), MakeEagerExecutor(), {}),
             {.lambdas = false});
}
TEST_CASE("Contract: federating") {
  const int clients = GENERATE(0, 1, 7, 200);
  CheckStack(Federating({.num_clients = clients}), {.num_clients = clients});
}
TEST_CASE("Contract: federating over a layer with and without a direct caller") {
  auto child =
      MakeTracingExecutor(MakeLambdaExecutor(MakeEagerExecutor()), std::make_shared<Trace>(1));
  if (GENERATE(true, false)) child = std::make_shared<HandlesOnly>(child);
  CheckStack(MakeLambdaExecutor(
                 MakeFederatingExecutor(MakeConcurrentExecutor(child), child, {.num_clients = 3})),
             {.num_clients = 3});
}
TEST_CASE("Contract: a local tree") {
  CheckStack(Local({.max_fanout = 2}, 11), {.num_clients = 11});
}
TEST_CASE("Contract: two middle layers of three workers with two clients each") {
  const auto worker = [] { return Worker{.executor = Federating({.num_clients = 2})}; };
  const auto middle = [&] {
    return Worker{.executor = Composing({worker(), worker(), worker()}, {})};
  };
  CheckStack(Composing({middle(), middle()}, {}), {.num_clients = 12});
}
TEST_CASE("Contract: any number of clients on four workers") {
  std::vector<Worker> workers(4, {.executor = Federating({})});
  const auto factory =
      Must(MakeWorkerPoolFactory(workers, {.local = {.max_fanout = GENERATE(2, 100)}}));
  for (const int clients : {0, 1, 3, 7}) {
    const Cardinalities cardinalities =
        clients > 0 ? Cardinalities{{Placement::kClients, clients}} : Cardinalities();
    CheckExecutorContract(*Must(factory->Create(cardinalities)), {.num_clients = clients});
  }
}

TEST_CASE("Threads, grouping and workers do not change a bit") {
  const int clients = GENERATE(5, 130, 1001);
  const auto run = [&](const std::shared_ptr<Executor>& executor) {
    return Must(
        Apply(*executor, OrderSensitiveRound(), Numbers(clients), {RandomKey::FromSeed(3)}));
  };
  const Value expected =
      run(Federating({.num_clients = clients, .scheduler = std::make_shared<Scheduler>(1)}));
  CHECK(run(Local({.threads = 8, .max_fanout = 5000}, clients)) == expected);
  CHECK(run(Local({.threads = 2, .clients_per_thread = 7, .max_fanout = 3}, clients)) == expected);
  CHECK(run(Composing(std::vector<Worker>(3, {.executor = Federating({})}),
                      {.num_clients = clients})) == expected);
}

TEST_CASE("Clients and rounds draw independently, and a seed repeats a run") {
  const Computation draw = Must(Build([] {
    return FederatedEval([] { return RandomUniform(Type::Tensor(DType::kFloat64)); },
                         Placement::kClients);
  }));
  const auto two_rounds = [&](std::optional<uint64_t> seed) {
    const Context context(Must(MakeLocalExecutorFactory()), seed);
    std::set<double> drawn;
    for (int round = 0; round < 2; ++round) {
      const Value at_clients = Must(context.Invoke(draw, std::nullopt, {.num_clients = 50}));
      for (const Value& member : at_clients.members())
        drawn.insert(member.tensor().scalar<double>());
    }
    return drawn;
  };
  CHECK(two_rounds(1).size() == 100);
  CHECK(two_rounds(1) == two_rounds(1));
  CHECK(two_rounds(1) != two_rounds(2));
  CHECK(two_rounds(std::nullopt) != two_rounds(std::nullopt));
}

TEST_CASE("Each client's work runs once, however many sinks read it") {
  const Counter counter;
  const auto eager = MakeEagerExecutor({.ops = counter.ops});
  const Computation two_stages = Function("{int32}@CLIENTS", [](const Expr& x) {
    const Expr work = FederatedMap(x, Counter::Counted);
    const Expr gap = FederatedMap(Tuple({FederatedBroadcast(FederatedMax(work)), work}),
                                  [](const Expr& most, const Expr& own) { return most - own; });
    return Tuple({FederatedSum(work), FederatedSum(gap), FederatedMin(work)});
  });
  const Value expected =
      Value::Tuple({Value::AtServer(55), Value::AtServer(45), Value::AtServer(1)});

  SECTION("with members kept between two passes, and nothing for a second Compute") {
    const auto e = GENERATE(true, false)
                       ? Federating({.num_clients = 10}, eager)
                       : Composing({{"a", Federating({}, eager)}, {"b", Federating({}, eager)}},
                                   {.num_clients = 10});
    const Handle all = CallOn(*e, two_stages, {e->CreateValue(Numbers(10, 1))});
    CHECK(*counter.runs == 0);
    CHECK(Must(e->Compute(e->CreateSelection(all, size_t{0})).Wait()) == expected[0]);
    CHECK(Must(e->Compute(all).Wait()) == expected);
    CHECK(Must(e->Compute(all).Wait()) == expected);
    CHECK(*counter.runs == 10);
  }
  SECTION("or twice, to the same result, if they may not be kept") {
    const auto e = Federating({.num_clients = 10, .kept_member_bytes = 0}, eager);
    CHECK(Must(Apply(*e, two_stages, Numbers(10, 1))) == expected);
    CHECK(*counter.runs == 20);
  }
}

TEST_CASE("A live sink joins the pass of one that is demanded, so no member is kept") {
  const Counter counter;
  const auto e = Federating({.num_clients = 4, .kept_member_bytes = 0},
                            MakeEagerExecutor({.ops = counter.ops}));
  const Handle both = CallOn(*e,
                             Function("{int32}@CLIENTS",
                                      [](const Expr& x) {
                                        const Expr work = FederatedMap(x, Counter::Counted);
                                        return Tuple({FederatedSum(work), FederatedMax(work)});
                                      }),
                             {e->CreateValue(Numbers(4))});
  CHECK(Must(e->Compute(e->CreateSelection(both, size_t{0})).Wait()) == Value::AtServer(6));
  CHECK(Must(e->Compute(e->CreateSelection(both, size_t{1})).Wait()) == Value::AtServer(3));
  CHECK(*counter.runs == 4);
}

TEST_CASE("A failing client stops later ones that would never end") {
  const auto e = Federating({.num_clients = 4, .scheduler = std::make_shared<Scheduler>(4)});
  const Computation f = Function("{int32}@CLIENTS", [](const Expr& x) {
    return FederatedSum(FederatedMap(x, [](const Expr& i) { return FloorDivide(1, Endless(i)); }));
  });
  CHECK_ERROR(Apply(*e, f, Numbers(4)), kInvalidArgument, "[client 0]");
}

TEST_CASE("Work goes on while any waiter is left") {
  const auto e = Federating({.num_clients = 1});
  const Handle stuck = CallOn(*e, Function("int32", Endless), {e->CreateValue(1)});
  const CancelSource first;
  const CancelSource second;
  Pending<Value> a = e->Compute(stuck, first.token());
  Pending<Value> b = e->Compute(stuck, second.token());
  first.Cancel(absl::AbortedError("first"));
  CHECK_ERROR(std::move(a).Wait(), kAborted, "first");
  CHECK_FALSE(b.ready());
  second.Cancel(absl::AbortedError("second"));
  CHECK_ERROR(std::move(b).Wait(), kAborted, "second");
}

TEST_CASE("Long chains are computed and freed without recursion, and huge tuples are refused") {
  const auto e = GENERATE(true, false) ? MakeEagerExecutor() : Federating({.num_clients = 1});
  const Handle next = e->CreateValue(Function("int32", [](const Expr& x) { return x + 1; }));
  const auto chain = [&] {
    Handle value = e->CreateValue(0);
    for (int i = 0; i < 30'000; ++i) value = e->CreateCall(next, value);
    return value;
  };
  chain();
  CHECK(Must(e->Compute(chain()).Wait()) == 30'000);

  Handle doubled = e->CreateValue(1);
  for (int i = 0; i < 24; ++i) doubled = e->CreateTuple({doubled, doubled});
  CHECK_ERROR(e->Compute(doubled).Wait(), kResourceExhausted, "elements");
}

TEST_CASE("Two maps of one sequence do not share a function's name") {
  const Value numbers = Must(Sequence::FromSlices(Tensor::Vector({1, 2})));
  const auto name_of_map = [&](const Body& body) {
    const Value mapped = Must(Apply(*MakeEagerExecutor(), Intrinsic("sequence_map"),
                                    Value::Tuple({Function("int32", body), numbers})));
    return mapped.sequence().graph().functions().back().name;
  };
  CHECK(name_of_map([](const Expr& x) { return x + 1; }) !=
        name_of_map([](const Expr& x) { return -x; }));
}

TEST_CASE("The tracing executor records each call with its timing") {
  const auto trace = std::make_shared<Trace>();
  const auto e = MakeTracingExecutor(MakeEagerExecutor(), trace);
  const Handle pair =
      e->CreateTuple({e->CreateValue(Function("int32", Endless)), e->CreateValue(1)});
  const Handle function = e->CreateSelection(pair, size_t{0});
  const Handle call = e->CreateCall(function, e->CreateSelection(pair, size_t{1}));
  CHECK_FALSE(e->Compute(call, CancelToken::After(absl::Milliseconds(20))).Wait().ok());

  std::vector<std::string> lines;
  for (const auto& event : trace->events()) {
    lines.push_back(Concat(event.value, "=", event.method, "(", Join(event.inputs, ","), ")"));
  }
  CHECK(Join(lines, " ") ==
        "1=CreateValue() 2=CreateValue() 3=CreateTuple(1,2) 4=CreateSelection(3) "
        "5=CreateSelection(3) "
        "6=CreateCall(4,5) 6=Compute()");
  CHECK_ERROR(trace->events().back().status, kDeadlineExceeded);
  CHECK(trace->events().back().duration > absl::ZeroDuration());
}

TEST_CASE("The size meter counts what is broadcast and aggregated") {
  const auto meter = std::make_shared<SizeMeter>();
  const Computation round = Function("<float32[5],str>@SERVER", [](const Expr& model) {
    return FederatedSum(FederatedMap(FederatedBroadcast(model), [](const Expr& w, const Expr&) {
      return Cast(Slice(w, {0}, {2}), DType::kInt16);
    }));
  });
  const Value model =
      Value::AtServer(Value::Tuple({Tensor::Vector<float>({1, 2, 3, 4, 5}), "abc"}));
  Must(Apply(*Local({.max_fanout = 2, .observer = meter}, 3), round, model));
  CHECK(meter->broadcast() == SizeMeter::Size{.elements = 3 * 6, .bytes = 3 * 23});
  CHECK(meter->aggregated() == SizeMeter::Size{.elements = 3 * 2, .bytes = 3 * 4});
}

}  // namespace
}  // namespace muster::testing
