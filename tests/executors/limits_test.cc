// Small requests that ask the executors for much.
#include "muster/base/support/system/memory_limit.h"
#include "muster/executors/context.h"
#include "muster/executors/support/backlog.h"
#include "tests/executors/stacks.h"
#include "tests/support/lowered_limits.h"

namespace muster::testing {
namespace {

using C = Computation;

C Name(std::string name) { return C(C::Reference{std::move(name)}); }
C Lambda(std::string parameter, C result) {
  return C(C::Lambda{std::move(parameter), std::move(result)});
}
C Applied(C function, C argument) { return C(C::Call{std::move(function), std::move(argument)}); }
C TupleOf(std::vector<C> elements) { return C(C::Tuple{std::move(elements)}); }

// Replaces x with `step`, so many times.
C Repeated(const C& step, int times) {
  return Lambda("x", C(C::Block{std::vector<C::Block::Local>(times, {"x", step}), Name("x")}));
}

// The sequence of `count` zeros, reduced with `step` from x.
C ReducedFromX(int count, const C& step) {
  const C zeros = Must(Build([&] { return Repeat(Slices(Constant(Tensor::Vector({0}))), count); }));
  return Applied(Intrinsic("sequence_reduce"), TupleOf({C(C::Call{zeros}), Name("x"), step}));
}

TEST_CASE("A tuple is refused however it is doubled") {
  const LoweredLimits limits({.max_tuple_elements = 63});
  const auto e = Federating({.num_clients = 2});
  const C x = Name("x");
  const C twice = TupleOf({x, x});
  const C state(C::Selection{Name("pair"), 0});
  const auto check = [&](const std::function<C(int)>& doubling, const Value& start) {
    Must(Apply(*e, doubling(5), start));
    CHECK_ERROR(Apply(*e, doubling(6), start), kResourceExhausted, "max-tuple-elements");
    CHECK_ERROR(Apply(*e, doubling(100), start), kResourceExhausted, "max-tuple-elements");
  };
  const auto repeating = [](const std::string& uri, const C& argument) {
    return [step = Applied(Intrinsic(uri), argument)](int times) { return Repeated(step, times); };
  };
  check(repeating("federated_zip_at_clients", twice), Numbers(2));
  check(repeating("federated_zip_at_server", twice), Value::AtServer(1));
  check(repeating("federated_map", TupleOf({Lambda("x", twice), x})), Numbers(2));
  check(repeating("federated_apply", TupleOf({Lambda("x", twice), x})), Value::AtServer(1));
  check(
      [&](int times) {
        return Lambda("x", ReducedFromX(times, Lambda("pair", TupleOf({state, state}))));
      },
      1);
}

TEST_CASE("The limit on a tuple's elements is not one on a worker's clients") {
  const LoweredLimits limits({.max_tuple_elements = 63});
  const auto pool = Composing({{"a", Federating({})}}, {.num_clients = 100});
  CHECK(Must(Apply(*pool, Function("{int32}@CLIENTS", FederatedSum), Numbers(100))) ==
        Value::AtServer(4950));
}

TEST_CASE("A worker names its limit on clients") {
  const LoweredLimits limits({.max_clients = 3});
  const auto sum = [](int clients) {
    const auto pool =
        Composing({{"a", Federating({})}}, {.num_clients = clients, .faults = {.max_tries = 1}});
    return Apply(*pool, Function("{int32}@CLIENTS", FederatedSum), Numbers(clients));
  };
  CHECK(Must(sum(3)) == Value::AtServer(3));
  CHECK_ERROR(sum(4), kAborted, "max-clients");
}

TEST_CASE("A function cannot call itself for ever through a sequence intrinsic") {
  const C again = Applied(Name("self"), Name("self"));
  const C function = Lambda("self", C(C::Block{{{"x", C(C::Literal{Tensor::Scalar(0)})}},
                                               ReducedFromX(1, Lambda("pair", again))}));
  CHECK_ERROR(Apply(*Federating({}), function, function), kInvalidArgument, "sequence_reduce",
              "max-call-depth");
}

TEST_CASE("A client's keys are bounded") {
  const auto select = [](int keys) {
    const C f = Function("{int32}@CLIENTS", [&](const Expr& x) {
      const Expr zero = FederatedValue(0, Placement::kServer);
      const Expr own = FederatedMap(x, [&](const Expr& i) { return BroadcastTo(i, {keys}); });
      return FederatedSelect(own, zero, zero, [](const Expr& a, const Expr& b) { return a + b; });
    });
    return Apply(*Federating({.num_clients = 1}), f, Numbers(1));
  };
  const LoweredLimits limits({.max_graph_nodes = 100});
  CHECK(Must(select(100)).member().sequence().bound().size() == 100);
  CHECK_ERROR(select(101), kResourceExhausted, "101 keys", "max-graph-nodes");
}

TEST_CASE("Members that are gathered stay under the memory limit") {
  const Context context(Must(MakeLocalExecutorFactory({.max_fanout = GENERATE(100, 1 << 30)})));
  const auto gather = [&](int64_t clients, int64_t floats) {
    const Type member = Type::Tensor(DType::kFloat32, {floats});
    const C f = Must(
        Build([&] { return FederatedEval([&] { return Zeros(member); }, Placement::kClients); }));
    return context.Invoke(f, std::nullopt, {.num_clients = clients});
  };
  CHECK(Must(gather(200, 30'000)).members().size() == 200);
  const LoweredLimits limits({.max_memory_bytes = internal::MemoryInUseBytes() + (64 << 20)});
  CHECK_ERROR(gather(4000, 30'000), kResourceExhausted, "max-memory");
  CHECK_ERROR(gather(4'000'000, 1), kResourceExhausted, "max-memory");
  CHECK(Must(gather(3, 1)).members().size() == 3);
}

TEST_CASE("Steps that are yet to run count against their own driver, until they run or go") {
  const auto shared = Federating({.num_clients = 2});
  const auto driver = [&] {
    return internal::BoundBacklog(shared, 10, absl::ResourceExhaustedError("backlog"));
  };
  const C next = Function("int32", [](const Expr& x) { return x + 1; });
  const auto chain = [&](Executor& e, int maps) {
    Handle value = e.CreateValue(Numbers(2));
    for (int i = 0; i < maps; ++i) {
      value = CallOn(e, Intrinsic("federated_map"), {e.CreateValue(next), value});
    }
    return value;
  };
  const auto first = driver();
  CHECK_ERROR(first->Compute(chain(*first, 10)).Wait(), kResourceExhausted, "backlog");
  const Handle longest = chain(*first, 9);
  CHECK_ERROR(first->Compute(chain(*first, 1)).Wait(), kResourceExhausted, "backlog");
  const auto second = driver();
  CHECK(Must(second->Compute(chain(*second, 9)).Wait()) == Numbers(2, 9));
  CHECK(Must(first->Compute(longest).Wait()) == Numbers(2, 9));
}

}  // namespace
}  // namespace muster::testing
