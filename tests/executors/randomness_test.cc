// What random draws and readings of the clock follow from, in whole invocations.
#include <algorithm>
#include <cmath>
#include <set>

#include "absl/time/clock.h"
#include "muster/base/support/system/clocks.h"
#include "muster/executors/context.h"
#include "tests/executors/stacks.h"

namespace muster::testing {
namespace {

using Seed = std::optional<uint64_t>;

Context Local(Seed seed, int threads = 2) {
  return Context(Must(MakeLocalExecutorFactory({.threads = threads})), seed);
}

Context Pooled(Seed seed) {
  return Context(Must(MakeWorkerPoolFactory({{"a", Federating({})}, {"b", Federating({})}})), seed);
}

// Two float64 numbers. A seed of 0 is none.
Expr Draw(int seed = 0) {
  return RawOp("RandomUniform", {Constant(Tensor::Vector({2}))},
               {{"dtype", DType::kFloat64}, {"seed", seed}}, Type::Tensor(DType::kFloat64, {2}));
}

Expr Now() { return RawOp("Timestamp", {}, {}, Type::Tensor(DType::kFloat64)); }

Computation AtClients(const Body& body) {
  return Function("{int32}@CLIENTS", [&](const Expr& x) { return FederatedMap(x, body); });
}

double Seconds(const Value& reading) { return reading.tensor().scalar<double>(); }
int64_t Micros(const Value& reading) { return static_cast<int64_t>(Seconds(reading) * 1e6); }

size_t CountDistinct(std::span<const Value> values) {
  std::set<std::string> digests;
  for (const Value& value : values) digests.insert(value.ComputeDigest().ToString());
  return digests.size();
}

TEST_CASE("A seeded run repeats, but other data or another invocation gets other noise") {
  const bool from_clock = GENERATE(false, true);
  const Computation noise = AtClients([&](const Expr&) { return from_clock ? Now() : Draw(); });
  const Context context = Local(1);
  const Value first = Must(context.Invoke(noise, Numbers(3)));
  CHECK(Must(Local(1, /*threads=*/1).Invoke(noise, Numbers(3))) == first);
  CHECK(Must(Pooled(1).Invoke(noise, Numbers(3))) == first);

  std::vector<Value> draws;
  for (const Value& result :
       {first, Must(context.Invoke(noise, Numbers(3))), Must(Local(1).Invoke(noise, Numbers(3, 1))),
        Must(Local(2).Invoke(noise, Numbers(3))), Must(Local({}).Invoke(noise, Numbers(3))),
        Must(Local({}).Invoke(noise, Numbers(3)))}) {
    draws.insert(draws.end(), result.members().begin(), result.members().end());
  }
  CHECK(CountDistinct(draws) == 18);
}

TEST_CASE("A draw does not depend on how many draws other nodes made before it") {
  const Computation after_loop = Function("int32", [](const Expr& steps) {
    const Expr looped = While(
        Tuple({steps, Draw()}), [](const Expr& state) { return state[0] > 0; },
        [](const Expr& state) { return Tuple({state[0] - 1, Draw()}); });
    return Tuple({looped[1], Draw()});
  });
  const auto run = [&](int steps) {
    return Must(Invoke(after_loop, steps, {.key = RandomKey::FromSeed(1)}));
  };
  CHECK(run(1)[0] != run(2)[0]);
  CHECK(run(1)[1] == run(2)[1]);
}

TEST_CASE("An op with its own seed follows that seed, the client and the invocation") {
  const Computation draws =
      AtClients([](const Expr&) { return Tuple({Draw(7), Draw(7), Draw(8)}); });
  const Context context = Local({});
  const Value first = Must(context.Invoke(draws, Numbers(2)));
  const Value& client = first.members()[0];
  CHECK(client[0] == client[1]);
  CHECK(client[0] != client[2]);
  CHECK(client != first.members()[1]);

  CHECK(Must(Local({}).Invoke(draws, Numbers(2))) == first);
  CHECK(Must(Local(5).Invoke(draws, Numbers(2))) == first);
  CHECK(Must(Pooled({}).Invoke(draws, Numbers(2))) == first);
  CHECK(Must(context.Invoke(draws, Numbers(2))).members()[0] != client);
  CHECK(Must(Local({}).Invoke(draws, Numbers(2, 1))).members()[0] != client);
}

TEST_CASE("Equal seeds agree across functions, and a function that is called again goes on") {
  const Computation round = Function("{int32}@CLIENTS", [](const Expr& x) {
    const Body image = [](const Expr&) { return Draw(7); };
    const Body mask = [](const Expr& i) { return Tuple({Draw(7), i}); };
    return FederatedZip(
        Tuple({FederatedMap(x, image), FederatedMap(x, mask), FederatedMap(x, image)}));
  });
  const Value result = Must(Invoke(round, Numbers(1)));
  const Value& client = result.members()[0];
  CHECK(client[0] == client[1][0]);
  CHECK(client[0] != client[2]);
}

TEST_CASE("A seeded op in the body of a reduce draws afresh at each step and for each client") {
  const Computation round = AtClients([](const Expr&) {
    const Expr zero = Zeros(Type::Tensor(DType::kFloat64, {2}));
    return Reduce(Count(0, 2), Tuple({zero, zero}),
                  [](const Expr& last, const Expr&) { return Tuple({last[1], Draw(7)}); });
  });
  const Value result = Must(Invoke(round, Numbers(2)));
  const auto clients = result.members();
  CHECK(CountDistinct({{clients[0][0], clients[0][1], clients[1][0], clients[1][1]}}) == 4);
}

TEST_CASE("Readings of the clock move forward for each client, and none shares a microsecond") {
  constexpr int kClients = 1200;  // More than one simulated step has room for.
  const Seed seed = GENERATE(Seed(), Seed(1));
  const Context context = GENERATE(false, true) ? Pooled(seed) : Local(seed);
  const Computation round = Function("{int32}@CLIENTS", [](const Expr& x) {
    const Expr early = FederatedMap(x, [](const Expr&) { return Tuple({Now(), Now()}); });
    return FederatedMap(early, [](const Expr& t) { return Tuple({t[0], t[1], Now()}); });
  });
  std::vector<std::vector<int64_t>> by_client(kClients);
  std::set<int64_t> all;
  for (int invocation = 0; invocation < 2; ++invocation) {
    const Value result = Must(context.Invoke(round, Numbers(kClients)));
    for (int client = 0; client < kClients; ++client) {
      for (const Value& reading : result.members()[client].elements()) {
        all.insert(by_client[client].emplace_back(Micros(reading)));
      }
    }
  }
  CHECK(all.size() == 6 * kClients);
  CHECK(std::ranges::all_of(by_client, std::ranges::is_sorted));
}

TEST_CASE("Without a seed the clock is the real one") {
  const double before = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
  const double reading = Seconds(Must(Local({}).Invoke(Must(Build([] { return Now(); })))));
  const double after = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
  constexpr double kDisagreement = 0.01;  // Abseil's clock interpolates the system's.
  CHECK(before - kDisagreement < reading);
  CHECK(reading < after + kDisagreement);
}

TEST_CASE("Each process reads only microseconds of its own") {
  const RandomKey driver = RandomKey::Fresh();
  const RandomKey coordinator = internal::ForProcess(driver, 0, 2);
  std::set<int64_t> taken;
  for (const RandomKey& key :
       {driver, coordinator, internal::ForProcess(driver, 1, 2),
        internal::ForProcess(coordinator, 0, 2), internal::ForProcess(coordinator, 1, 2)}) {
    constexpr int64_t kCommonPeriod = 32;
    std::set<int64_t> own;
    internal::CallClock clock(key);
    for (int i = 0; i < 200; ++i) own.insert(Micros(clock.Read()) % kCommonPeriod);
    for (const int64_t phase : own) CHECK(taken.insert(phase).second);
  }
}

TEST_CASE("A loop with a time budget ends") {
  const Computation steps = Must(Build([] {
    const Expr deadline = Now() + 0.0205;
    return While(
        0, [&](const Expr&) { return Now() < deadline; }, [](const Expr& n) { return n + 1; });
  }));
  CHECK(Must(Local(1).Invoke(steps)) == Value(20));  // A millisecond for each reading.
  CHECK(Local({}).Invoke(steps).ok());
}

TEST_CASE("The simulated clock goes on through the steps of a sequence intrinsic") {
  const Computation smallest_gap = Function("int32*", [](const Expr& sequence) {
    const Expr start = Tuple({Constant(Tensor::Scalar(0.0)), Constant(Tensor::Scalar(1.0))});
    return SequenceReduce(sequence, start, [](const Expr& state, const Expr&) {
      const Expr gap = Now() - state[0];
      return Tuple({Now(), Minimum(state[1], gap)});
    });
  });
  const Sequence elements =
      Must(Sequence::FromSlices(Tensor::Vector<int32_t>(std::vector(500, 0))));
  const Value result = Must(Local(1).Invoke(smallest_gap, elements));
  CHECK(Seconds(result[1]) == Approx(0.001).margin(1e-6));
}

TEST_CASE("Members that read the real clock are computed once, however little may be kept") {
  const auto executor = Federating({.num_clients = 3, .kept_member_bytes = 0});
  const Handle times = CallOn(*executor, AtClients([](const Expr&) { return Now(); }),
                              {executor->CreateValue(Numbers(3))});
  const Computation copy = Function("{float64}@CLIENTS", [](const Expr& t) {
    return FederatedMap(t, [](const Expr& x) { return x + 0.0; });
  });
  Pending<Value> first = executor->Compute(CallOn(*executor, copy, {times}));
  Pending<Value> beside_it = executor->Compute(CallOn(*executor, copy, {times}));
  const Value expected = Must(std::move(first).Wait());
  const Value at_the_same_time = Must(std::move(beside_it).Wait());
  CHECK(at_the_same_time == expected);
  CHECK(Must(executor->Compute(times).Wait()) == expected);
}

}  // namespace
}  // namespace muster::testing
