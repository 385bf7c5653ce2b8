// Invocations that a context refuses before it starts any work.
#include "muster/executors/context.h"

#include <sys/wait.h>
#include <unistd.h>

#include "muster/executors/data_resolver.h"
#include "tests/executors/stacks.h"

namespace muster::testing {
namespace {

Computation Sum() { return Function("{int32}@CLIENTS", FederatedSum); }

Computation CountClients() {
  return Function("int32@SERVER",
                  [](const Expr& one) { return FederatedSum(FederatedBroadcast(one)); });
}

class InvokingResolver final : public DataResolver {
 public:
  bool Holds(const Computation::Data& /*reference*/) const override { return true; }
  absl::StatusOr<Value> Resolve(const Computation::Data& /*reference*/,
                                const std::optional<Type>& /*type*/,
                                const CancelToken& /*cancel*/) const override {
    return Invoke(Function("int32", [](const Expr& x) { return x + 1; }), 1);
  }
};

TEST_CASE("Invoke works inside a data resolver, and fails at once on a compute thread") {
  const Context context(Must(MakeLocalExecutorFactory(
      {.threads = 1, .data_resolver = std::make_shared<InvokingResolver>()})));
  const Computation data(Computation::Data{.uri = "any"}, Type::Tensor(DType::kInt32));
  CHECK(Must(context.Invoke(Sum(), Value::AtClients({data, data}))) == Value::AtServer(4));

  Promise<Value> promise;
  Pending<Value> on_compute_thread = promise.pending();
  Scheduler::Default()->Post([&, sum = Sum()] { promise.Set(context.Invoke(sum, Numbers(2))); });
  CHECK_ERROR(std::move(on_compute_thread).Wait(), kFailedPrecondition, "compute threads");
}

TEST_CASE("Invocations fail at once in a forked process") {
  const Computation sum = Sum();
  const Context context(Must(MakeLocalExecutorFactory()));
  Must(context.Invoke(sum, Numbers(2)));
  const pid_t child = fork();
  if (child == 0) {
    Pending<Value> pending = context.InvokeAsync(sum, Numbers(2));
    const bool refused = pending.ready() &&
                         absl::IsFailedPrecondition(std::move(pending).Wait().status()) &&
                         absl::IsFailedPrecondition(context.Invoke(sum, Numbers(2)).status());
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

TEST_CASE("A computation that needs clients must be told how many there are") {
  const Context context(Must(MakeLocalExecutorFactory()));
  const Value one = Value::AtServer(1);
  CHECK_ERROR(context.Invoke(CountClients(), one), kInvalidArgument, "num_clients");
  CHECK_ERROR(context.Invoke(Sum(), Value::AtAllClients(1)), kInvalidArgument, "num_clients");

  CHECK(Must(context.Invoke(CountClients(), one, {.num_clients = 3})) == Value::AtServer(3));
  CHECK(Must(context.Invoke(CountClients(), one, {.num_clients = 0})) == Value::AtServer(0));
  CHECK(Must(context.Invoke(Sum(), Numbers(0))) == Value::AtServer(0));
  const Context fixed(Must(MakeLocalExecutorFactory({.num_clients = 4})));
  CHECK(Must(fixed.Invoke(CountClients(), one)) == Value::AtServer(4));

  const Computation at_server = Function("int32@SERVER", [](const Expr& x) {
    return FederatedMap(x, [](const Expr& n) { return n + 1; });
  });
  CHECK(Must(context.Invoke(at_server, one)) == Value::AtServer(2));
}

}  // namespace
}  // namespace muster::testing
