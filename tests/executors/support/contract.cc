#include "tests/executors/support/contract.h"

#include "muster/base/text.h"
#include "muster/executors/context.h"
#include "tests/executors/support/calls.h"

namespace muster::testing {
namespace {

using C = Computation;

Value Get(Executor& executor, Handle handle) {
  return Must(executor.Compute(std::move(handle)).Wait());
}
absl::Status ErrorOf(Executor& executor, Handle handle) {
  return executor.Compute(std::move(handle)).Wait().status();
}

C Adder() {
  return Function("<a=int32,b=int32>", [](const Expr& a, const Expr& b) {
    return Tuple({{"sum", a + b}, {"difference", a - b}});
  });
}
C Share() {
  return Function("int32", [](const Expr& x) { return FloorDivide(12, x); });
}

void CheckValuesAndTuples(Executor& e) {
  for (const Value& value :
       {Value(10), Value("text"), Value(), Value(Tensor::Vector<float>({1, 2, 3, 4, 5})),
        Value::Tuple({1, Value::Tuple({2.5, Value()})}, {"z", "a"})}) {
    CHECK(Get(e, e.CreateValue(value)) == value);
  }
  const Handle pair = e.CreateTuple({e.CreateValue(10), e.CreateValue(20)}, {"a", "b"});
  CHECK(Get(e, pair).ToString() == "<a=10,b=20>");
  CHECK(Get(e, e.CreateSelection(pair, "b")) == 20);
  CHECK(Get(e, e.CreateSelection(pair, size_t{0})) == 10);
  CHECK(Get(e, e.CreateSelection(e.CreateValue(Value::Tuple({1, 2}, {"x", "y"})), "y")) == 2);
  CHECK_ERROR(ErrorOf(e, e.CreateSelection(pair, "c")), kInvalidArgument, "'c'");
  CHECK_ERROR(ErrorOf(e, e.CreateSelection(pair, size_t{2})), kInvalidArgument, "2");
  CHECK_ERROR(ErrorOf(e, e.CreateSelection(e.CreateValue(1), size_t{0})), kInvalidArgument,
              "select");
  CHECK_ERROR(ErrorOf(e, Handle()), kInvalidArgument, "handle");
}

void CheckCalls(Executor& e) {
  CHECK(Get(e, CallOn(e, Must(Build([] { return Expr(6) * 7; })), {})) == 42);
  // Nothing here keeps the handles that the result is derived from.
  const Handle both = CallOn(e, Adder(), {e.CreateValue(10), e.CreateValue(3)});
  CHECK(Get(e, e.CreateSelection(both, "difference")) == 7);
  CHECK(Get(e, both).ToString() == "<sum=13,difference=7>");

  CHECK_ERROR(Apply(e, Share(), 1.5F), kInvalidArgument, "int32", "float32");
  CHECK_ERROR(ErrorOf(e, CallOn(e, Share(), {})), kInvalidArgument, "argument");
  CHECK_ERROR(Apply(e, 1, 1), kInvalidArgument, "cannot call");

  // A failure skips its consumers, and harms nothing beside it.
  const Handle failed = CallOn(e, Share(), {e.CreateValue(0)});
  const Handle fine = CallOn(e, Share(), {e.CreateValue(4)});
  CHECK_ERROR(ErrorOf(e, CallOn(e, Adder(), {fine, failed})), kInvalidArgument, "FloorDiv");
  CHECK(Get(e, e.CreateSelection(e.CreateTuple({failed, fine}), size_t{1})) == 3);

  e.Close();
  CHECK(Must(Apply(e, Share(), 6)) == 2);
}

void CheckKeysAndCancellation(Executor& e) {
  const C draw = Function("float64", [](const Expr& x) { return x + RandomUniform(x.type()); });
  const CallOptions seeded{RandomKey::FromSeed(1)};
  CHECK(Must(Apply(e, draw, 0.0, seeded)) == Must(Apply(e, draw, 0.0, seeded)));
  CHECK(Must(Apply(e, draw, 0.0)) != Must(Apply(e, draw, 0.0)));
  const Handle drawn = CallOn(e, draw, {e.CreateValue(0.0)});
  CHECK(Get(e, drawn) == Get(e, drawn));

  const C endless = Function("int32", Endless);
  CHECK_ERROR(Apply(e, endless, 1, {}, CancelToken::After(absl::Milliseconds(30))),
              kDeadlineExceeded);
  const Handle quick = CallOn(e, endless, {e.CreateValue(0)});
  const CancelSource cancelled;
  cancelled.Cancel();
  CHECK_ERROR(e.Compute(quick, cancelled.token()).Wait(), kCancelled);
  CHECK(Get(e, quick) == 0);
}

void CheckSequences(Executor& e) {
  const Handle fives =
      CallOn(e, Must(Build([] { return Repeat(Slices(Constant(Tensor::Vector({5}))), -1); })), {});
  const C first_five = Function("int32*", [](const Expr& s) {
    return Reduce(Take(s, 5), 0, [](const Expr& sum, const Expr& x) { return sum + x; });
  });
  CHECK(Get(e, CallOn(e, first_five, {fives})) == 25);
  CHECK(Get(e, CallOn(e, first_five, {e.CreateValue(Get(e, fives))})) == 25);

  const C square = Function("int32", [](const Expr& x) { return x * x; });
  const Handle squares = CallOn(e, Intrinsic("sequence_map"), {e.CreateValue(square), fives});
  CHECK(Get(e, CallOn(e, first_five, {squares})) == 125);

  // The names are not sorted, and the fields must keep their declared order.
  const Handle pairs = e.CreateValue(Must(Sequence::FromSlices(
      Value::Tuple({Tensor::Vector({1, 2}), Tensor::Vector({30, 40})}, {"z", "a"}))));
  CHECK(Get(e, CallOn(e, Intrinsic("sequence_sum"), {pairs})).ToString() == "<z=3,a=70>");
  const C step = Function("<int32,<z=int32,a=int32>>",
                          [](const Expr& n, const Expr& x) { return n * 10 + x["z"]; });
  CHECK(Get(e, CallOn(e, Intrinsic("sequence_reduce"),
                      {pairs, e.CreateValue(9), e.CreateValue(step)})) == 912);
  const C swap = Function("<z=int32,a=int32>",
                          [](const Expr& z, const Expr& a) { return Tuple({{"y", a}, {"b", z}}); });
  const Value swapped = Get(e, CallOn(e, Intrinsic("sequence_map"), {e.CreateValue(swap), pairs}));
  CHECK(Join(Must(ReadSequence(swapped.sequence(), 9)), " ") == "<y=30,b=1> <y=40,b=2>");
}

void CheckLambdas(Executor& e) {
  const C x(C::Reference{"x"});
  const C y(C::Reference{"y"});
  const C sum(C::Selection{C(C::Call{Adder(), C(C::Tuple{{x, y}})}), 0});
  const C make_adder(C::Lambda{"x", C(C::Lambda{"y", sum})});
  const Handle add_three = CallOn(e, make_adder, {CallOn(e, Share(), {e.CreateValue(4)})});
  CHECK(Get(e, e.CreateCall(add_three, e.CreateValue(10))) == 13);
  // A closure leaves the executor with what it captured.
  CHECK(Must(Apply(e, Get(e, add_three), 20)) == 23);

  const C shadowing(C::Lambda{"x", C(C::Block{{{"y", x}, {"x", sum}, {"x", sum}}, x})});
  CHECK(Must(Apply(e, shadowing, 5)) == 15);
  CHECK_ERROR(Apply(e, C(C::Lambda{"x", y}), 1), kInvalidArgument, "'y' is not bound");
  const C self_call(C::Lambda{"x", C(C::Call{x, x})});
  CHECK_ERROR(Apply(e, self_call, self_call), kInvalidArgument, "deeper");
}

void CheckReductions(Executor& e, int n) {
  const C all = Function("{int32}@CLIENTS", [&](const Expr& x) {
    const Expr real = FederatedMap(x, [](const Expr& i) { return Cast(i, DType::kFloat64); });
    return Tuple({FederatedSum(x), FederatedMin(x), FederatedMax(x), FederatedMean(real),
                  FederatedWeightedMean(real, real), FederatedSecureSum(x, n),
                  FederatedSecureModularSum(x, 7)});
  });
  const Value got = Must(Apply(e, all, Numbers(n, 1)));
  const int triangle = n * (n + 1) / 2;
  CHECK(got[0] == Value::AtServer(triangle));
  CHECK(got[5] == Value::AtServer(triangle));
  CHECK(got[6] == Value::AtServer(triangle % 7));
  if (n == 0) return;
  CHECK(got[1] == Value::AtServer(1));
  CHECK(got[2] == Value::AtServer(n));
  CHECK(got[3] == Value::AtServer((n + 1) / 2.0));
  CHECK(got[4].member().tensor().scalar<double>() == Approx((2 * n + 1) / 3.0));
  CHECK_ERROR(Apply(e, all, Numbers(n, 2)), kInvalidArgument, Concat("from 0 to ", n),
              Concat("client ", n - 1));
  CHECK_ERROR(Apply(e, all, Numbers(n, -1)), kInvalidArgument, "an input", "client 0");
}

void CheckAggregates(Executor& e, int n) {
  const auto aggregate = [&](int zero, const Body& accumulate, const Body& merge) {
    return Must(Apply(e,
                      Function("{int32}@CLIENTS",
                               [&](const Expr& x) {
                                 return FederatedAggregate(x, zero, accumulate, merge,
                                                           [](const Expr& s) { return -s; });
                               }),
                      Numbers(n, 1)))
        .member();
  };
  const auto add = [](const Expr& a, const Expr& b) { return a + b; };
  const auto hash = [](const Expr& h, const Expr& x) { return (h * 31 + x) % 10007; };
  int expected_hash = 17;
  for (int i = 1; i <= n; ++i) expected_hash = (expected_hash * 31 + i) % 10007;
  const int triangle = n * (n + 1) / 2;
  CHECK(aggregate(0, add, add) == -triangle);
  // A careless zero or merge gives what TFF's worker, which never merges, gives.
  CHECK(aggregate(100, add, add) == -100 - triangle);
  CHECK(aggregate(0, add, [](const Expr& a, const Expr&) { return a; }) == -triangle);
  CHECK(aggregate(17, hash, hash) == -expected_hash);
}

void CheckPlacements(Executor& e, int n) {
  const C scale = Function("<int32@SERVER,{int32}@CLIENTS>", [](const Expr& factor, const Expr& x) {
    const Expr doubled = FederatedMap(factor, [](const Expr& f) { return f * 2; });
    const Expr product = FederatedMap(Tuple({FederatedBroadcast(doubled), x}),
                                      [](const Expr& f, const Expr& i) { return f * i; });
    const Expr ones = FederatedEval([] { return Expr(1); }, Placement::kClients);
    return Tuple(
        {{"products", product},
         {"count", FederatedSum(ones)},
         {"zipped", FederatedZip(Tuple({doubled, FederatedValue(9, Placement::kServer)}))}});
  });
  const Value got = Must(Apply(e, scale, Value::Tuple({Value::AtServer(3), Numbers(n)})));
  std::vector<Value> products;
  for (int i = 0; i < n; ++i) products.emplace_back(6 * i);
  CHECK(got == Value::Tuple({Value::AtClients(products), Value::AtServer(n),
                             Value::AtServer(Value::Tuple({6, 9}))},
                            {"products", "count", "zipped"}));
  CHECK_ERROR(ErrorOf(e, e.CreateValue(Numbers(n + 1))), kInvalidArgument, Concat(n + 1),
              Concat(n));
  CHECK_ERROR(Apply(e, Intrinsic("federated_broadcast"), 1), kInvalidArgument, "at the server");
  CHECK_ERROR(Apply(e, Intrinsic("no_such_thing"), Numbers(n)), kInvalidArgument, "no_such_thing");

  const C fetch = Function("{int32}@CLIENTS", [](const Expr& x) {
    const Expr keys = FederatedMap(x, [](const Expr& i) { return Stack({i % 3, 2, i % 3}); });
    const Expr table = FederatedValue(Constant(Tensor::Vector({1, 10, 100})), Placement::kServer);
    const Expr rows =
        FederatedSecureSelect(keys, FederatedValue(2, Placement::kServer), table,
                              [](const Expr& t, const Expr& key) { return Gather(t, key); });
    return FederatedMap(rows, [](const Expr& s) { return SequenceSum(s); });
  });
  const Value sums = Must(Apply(e, fetch, Numbers(n)));
  for (int i = 0; i < n; ++i) CHECK(sums.members()[i] == std::array{102, 120, 300}[i % 3]);
  if (n > 0)
    CHECK_ERROR(Apply(e,
                      Function("{int32[1]}@CLIENTS",
                               [](const Expr& keys) {
                                 const Expr two = FederatedValue(2, Placement::kServer);
                                 return FederatedSecureSelect(
                                     keys, two, two,
                                     [](const Expr& t, const Expr& key) { return t + key; });
                               }),
                      Value::AtAllClients(Tensor::Vector({3}))),
                kInvalidArgument, "a key is outside the range from 0 to 2");
}

// The mapped lambda reads one element of a tuple whose other element is at the clients.
void CheckCapturesBesidePlacedValues(Executor& e, int n) {
  const auto part = [](size_t index) { return C(C::Selection{C(C::Reference{"both"}), index}); };
  const C shift(C::Lambda{"x", C(C::Call{Adder(), C(C::Tuple{{C(C::Reference{"x"}), part(0)}})})});
  const C shift_all(
      C::Lambda{"both", C(C::Call{Intrinsic("federated_map"), C(C::Tuple{{shift, part(1)}})})});
  for (const Handle& three : {e.CreateValue(3), CallOn(e, Share(), {e.CreateValue(4)})}) {
    const Value shifted = Get(e, CallOn(e, shift_all, {three, e.CreateValue(Numbers(n))}));
    CHECK(shifted.members()[n - 1][0] == n + 2);
  }
}

void CheckClientFailures(Executor& e, int n) {
  const C two_sums = Function("{int32}@CLIENTS", [&](const Expr& x) {
    const Expr share =
        FederatedMap(x, [&](const Expr& i) { return FloorDivide(12, Maximum(n / 2 - i, 0)); });
    return Tuple({FederatedSum(share), FederatedSum(x)});
  });
  const Handle sums = CallOn(e, two_sums, {e.CreateValue(Numbers(n))});
  CHECK_ERROR(ErrorOf(e, sums), kInvalidArgument, "FloorDiv", Concat("[client ", n / 2, "]"));
  CHECK(Get(e, e.CreateSelection(sums, size_t{1})) == Value::AtServer(n * (n - 1) / 2));

  const C stuck = Function("{int32}@CLIENTS",
                           [](const Expr& x) { return FederatedSum(FederatedMap(x, Endless)); });
  CHECK_ERROR(
      Apply(e, stuck, Value::AtAllClients(1), {}, CancelToken::After(absl::Milliseconds(30))),
      kDeadlineExceeded);
  CHECK(Must(Apply(e, stuck, Value::AtAllClients(2))) == Value::AtServer(2 * n));
}

}  // namespace

void CheckExecutorContract(Executor& executor, const Abilities& abilities) {
  CheckValuesAndTuples(executor);
  CheckCalls(executor);
  CheckKeysAndCancellation(executor);
  CheckSequences(executor);
  if (!abilities.lambdas) return;
  CheckLambdas(executor);
  if (abilities.num_clients < 0) return;
  const auto n = static_cast<int>(abilities.num_clients);
  CheckReductions(executor, n);
  CheckAggregates(executor, n);
  CheckPlacements(executor, n);
  if (n == 0) return;
  CheckCapturesBesidePlacedValues(executor, n);
  CheckClientFailures(executor, n);
}

}  // namespace muster::testing
