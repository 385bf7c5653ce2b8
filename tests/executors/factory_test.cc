#include "muster/executors/context.h"
#include "muster/executors/tracing.h"
#include "tests/executors/stacks.h"

namespace muster::testing {
namespace {

constexpr Placement kClients = Placement::kClients;

Computation CountClients() {
  return Must(Build([] { return FederatedSum(FederatedValue(1, kClients)); }));
}

Context WithClients(int64_t clients) {
  return Context(Must(MakeLocalExecutorFactory({.num_clients = clients})));
}

TEST_CASE(
    "A factory keeps one stack for each cardinalities, within a bound, and closes each once") {
  const auto trace = std::make_shared<Trace>();
  int made = 0;
  const auto factory = MakeExecutorFactory(
      [&](const Cardinalities&) {
        ++made;
        return MakeTracingExecutor(MakeConcurrentExecutor(MakeEagerExecutor()), trace);
      },
      2);
  factory->CleanUp();

  const auto none = Must(factory->Create({}));
  CHECK(Must(factory->Create({{Placement::kServer, 1}})) != none);
  CHECK(Must(factory->Create({})) == none);
  Must(factory->Create({{kClients, 3}}));
  CHECK(Must(factory->Create({})) == none);
  CHECK(made == 3);
  Must(factory->Create({{Placement::kServer, 1}}));
  CHECK(made == 4);

  factory->CleanUp();
  factory->CleanUp();
  CHECK(trace->events().size() == 2);
  CHECK(trace->events()[0].method == "Close");
  CHECK(Must(Apply(*none, Function("int32", [](const Expr& x) { return -x; }), 4)) == -4);
  CHECK(Must(factory->Create({})) != none);
}

TEST_CASE("The local factory refuses what cannot be, with the reason") {
  CHECK_ERROR(MakeLocalExecutorFactory({.max_fanout = 1}), kInvalidArgument, "max_fanout", "2");
  CHECK_ERROR(MakeLocalExecutorFactory({.num_clients = 0}), kInvalidArgument, "num_clients");
  CHECK_ERROR(MakeLocalExecutorFactory({.clients_per_thread = 0}), kInvalidArgument,
              "clients_per_thread");
  CHECK_ERROR(MakeLocalExecutorFactory({.threads = -1}), kInvalidArgument, "threads");
  const auto factory = Must(MakeLocalExecutorFactory({.num_clients = 3}));
  CHECK_ERROR(factory->Create({{kClients, 5}}), kInvalidArgument, "3", "5");
  CHECK_ERROR(factory->Create({{kClients, 0}}), kInvalidArgument, "at least 1");
  CHECK_ERROR(factory->Create({{static_cast<Placement>(7), 1}}), kInvalidArgument,
              "unknown placement");
  CHECK_ERROR(InferCardinalities(Value::Tuple({Numbers(2), Numbers(3)})), kInvalidArgument,
              "2 and 3");
}

TEST_CASE("The number of clients is fixed, inferred or given") {
  const Computation sum = Function("{int32}@CLIENTS", FederatedSum);
  CHECK(Must(Invoke(sum, Numbers(4))) == Value::AtServer(6));
  CHECK(Must(Invoke(sum, Numbers(0))) == Value::AtServer(0));
  CHECK(Must(Invoke(CountClients(), std::nullopt, {.num_clients = 0})) == Value::AtServer(0));
  CHECK(Must(Invoke(CountClients(), std::nullopt, {.num_clients = 9})) == Value::AtServer(9));
  CHECK(Must(WithClients(3).InvokeAsync(CountClients()).Wait()) == Value::AtServer(3));
  CHECK_ERROR(WithClients(3).Invoke(sum, Numbers(4)), kInvalidArgument, "3", "4");
  CHECK_ERROR(Invoke(sum, Numbers(4), {.num_clients = 2}), kInvalidArgument, "2", "4");
  CHECK_ERROR(Invoke(sum, Value::AtClients({0.5F})), kInvalidArgument, "{int32}@CLIENTS",
              "{float32}@CLIENTS");
}

TEST_CASE("The default context can be replaced, scoped and reset") {
  const auto clients = [] { return Must(Invoke(CountClients())).member(); };
  SetDefaultContext(WithClients(2));
  CHECK(clients() == 2);
  {
    const ScopedContext outer(WithClients(3));
    {
      const ScopedContext inner(WithClients(4));
      CHECK(clients() == 4);
    }
    CHECK(clients() == 3);
  }
  CHECK(clients() == 2);
  ResetDefaultContext();
  CHECK_ERROR(Invoke(CountClients()), kInvalidArgument, "num_clients");
}

}  // namespace
}  // namespace muster::testing
