// Graphs for sessions: names, devices, and state that outlives a run, on two devices of one engine.

#include <algorithm>
#include <array>
#include <numeric>

#include "muster/base/scheduler.h"
#include "muster/engine/support/device.h"
#include "muster/engine/support/engine.h"
#include "muster/engine/support/shared_state.h"
#include "muster/kernels/standard_ops.h"
#include "muster/serialization/wire.h"
#include "tests/builder/run.h"

namespace muster::testing {
namespace {

using X = const Expr&;
using Tensors = std::vector<Tensor>;

const Type kNumber = Type::Tensor(DType::kInt64);

Expr Text(const char* text) { return Constant(std::string(text)); }

// Runs parts of a graph, each whole on one CPU.
class TwoCpus {
 public:
  explicit TwoCpus(const std::function<void(GraphBuilder&)>& body)
      : graph_(Must(BuildGraph(body))) {}

  Pending<Tensors> Start(int cpu, const internal::GraphCut& cut, Tensors feeds = {},
                         const CancelToken& cancel = {}) {
    return internal::RunAsCoroutine(
        Scheduler::Default(),
        [=, this, plan = Must(engine_.Compile(graph_, cut))]() mutable -> absl::StatusOr<Tensors> {
          internal::RunContext run(engine_, cancel, RandomKey::FromSeed(1), cpus_[cpu].site());
          Tensors results(cut.fetches.size());
          MUSTER_RETURN_IF_ERROR(plan->Run(run, feeds, results));
          return results;
        });
  }

  absl::StatusOr<Tensor> Fetch(const std::string& name, int cpu = 0) {
    MUSTER_ASSIGN_OR_RETURN(Tensors results, Start(cpu, {.fetches = {name}}).Wait());
    return results[0];
  }

  int64_t Number(const std::string& name, int cpu = 0) {
    return Must(Fetch(name, cpu)).scalar<int64_t>();
  }
  void Do(const std::string& target, int cpu = 0) {
    Must(Start(cpu, {.targets = {target}}).Wait());
  }

 private:
  struct Cpu final : internal::Device {
    Cpu(TwoCpus& both, int index) : both(both), full_name(DeviceName::Cpu("localhost", 0, index)) {}
    internal::RunSite site() { return {&state, this}; }
    const DeviceName& name() const override { return full_name; }

    Pending<Tensors> Call(const DeviceName& target, internal::DeviceCall call,
                          const CancelToken& cancel) override {
      const auto other = std::ranges::find(both.cpus_, target, &Cpu::full_name);
      if (other == both.cpus_.end()) return InvalidArgument("there is no ", target);
      return internal::RunAsCoroutine(Scheduler::Default(), [=, this] {
        return RunDeviceCall(both.engine_, call, cancel, other->site());
      });
    }

    TwoCpus& both;
    DeviceName full_name;
    internal::SharedState state;
  };

  Graph graph_;
  internal::Engine engine_{{.ops = StandardOps()}};
  std::array<Cpu, 2> cpus_ = {Cpu(*this, 0), Cpu(*this, 1)};
};

const Node& NodeOf(const Graph& graph, std::string_view name) {
  const auto found = std::ranges::find(graph.nodes(), name, &Node::name);
  REQUIRE(found != graph.nodes().end());
  return *found;
}

Expr NextAt(X target, X handle) {
  return RemoteCall(target, handle,
                    [](X h) { return SequenceIterator::FromHandle(h, kNumber).Next(); });
}

TEST_CASE("nodes have their names and their scopes' devices, also once serialized") {
  const Graph built = Must(BuildGraph([](GraphBuilder& g) {
    const Expr x = g.Feed("x", "<a=float32,b=float32>");
    const DeviceScope task("/job:worker/task:1");
    const Variable v = Variable::Shared("v", x["a"].type());
    const Expr two = g.Fetch("two", 2.0);
    const DeviceScope cpu("/task:0/cpu:1");
    g.Fetch("out", Tuple({x["b"] * two, v.Read(), two}));
    g.Target("set", [&] { v.Assign(x["a"]); });
  }));
  const Graph graph = Must(ParseGraphDef(Must(SerializeGraphDef(built))));
  const auto describe = [&](const char* name) {
    return NodeOf(graph, name).op + " " + NodeOf(graph, name).device;
  };
  CHECK(describe("x/b") == "Placeholder ");
  CHECK(describe("two") == "Const /job:worker/task:1");
  CHECK(describe("out/0") == "Mul /job:worker/task:0/device:CPU:1");
  CHECK(describe("out/1") == "ReadVariableOp /job:worker/task:1");
  CHECK(describe("out/2").starts_with("Identity "));
  CHECK(describe("set").starts_with("NoOp "));
}

TEST_CASE("mistakes in a session's graph are named") {
  const auto fails = [](const std::function<void(GraphBuilder&)>& body, const char* cause) {
    CHECK_ERROR(BuildGraph(body), kInvalidArgument, cause);
  };
  fails([](auto& g) { g.Fetch("a", g.Feed("a", "int32")); }, "two nodes are named 'a'");
  fails([](auto& g) { g.Fetch("a:0", 1); }, "unlike 'a:0'");
  fails([](auto&) { Variable::Shared("v", kNumber).Assign(1); }, "would never run");
  fails([](auto& g) { g.Fetch("v", Variable::Shared("", kNumber).Read()); }, "may not be empty");
  fails([](auto& g) { g.Target("a", [&] { g.Target("b", [] {}); }); }, "is in another");
  fails([](auto& g) { CallFunction(1, [&](X x) { return g.Fetch("x", x); }); },
        "inside a function");
  fails([](auto& g) { g.Fetch("x", OnDevice("/cpu:x", [] { return Expr(1); })); }, "malformed");
  fails([](auto& g) { g.Fetch("x", SequenceSum(Count(0, 3))); }, "no federated value");
  fails(
      [](auto&) {
        const Variable v = Variable::Shared("v", kNumber);
        RemoteCall(Text("/cpu:0"), [&] { return v.Read(); });
      },
      "only tensors can travel");
}

TEST_CASE("outside a session, devices are ignored and a remote call stays in the process") {
  const auto call_at = [](const char* target) {
    return Invoke(Must(Build("int32",
                             [&](X x) {
                               const DeviceScope scope("/cpu:1");
                               return RemoteCall(Text(target), x + 1, [&](X y) { return x * y; });
                             })),
                  3);
  };
  CHECK(Must(call_at("/job:localhost/cpu:2")) == Value(12));
  CHECK_ERROR(call_at("/job:worker/task:0"), kInvalidArgument, "no device '/job:worker/task:0'");
}

TEST_CASE("a function that gives nothing still has its effects") {
  const Computation check = Must(Build("int32", [](X n) { Assert(n > 0, "not positive"); }));
  Must(Invoke(check, 1));
  CHECK_ERROR(Invoke(check, 0), kInvalidArgument, "not positive");
}

TEST_CASE("shared state lasts from run to run on its device, and other state for one run") {
  const Variable total = Variable::Shared("total", kNumber);
  TwoCpus cpus([&](GraphBuilder& g) {
    g.Fetch("ready", total.IsInitialized());
    g.Fetch("total", total.Read());
    g.Target("start", [&] { total.Assign(10); });
    g.Target("add", [&] {
      const Queue own(kNumber, 1);
      own.Enqueue(5);
      total.AssignAdd(Cast(own.Size(), DType::kInt64));
      g.Fetch("after", total.Read());
    });
    g.Target("send",
             [&] { RemoteCall(Text("/cpu:1"), total.Read(), [&](X x) { total.Assign(-x); }); });
    g.Target("starve", [] { Queue(kNumber, 1).Dequeue(); });
  });
  CHECK(Must(cpus.Fetch("ready")) == Tensor::Scalar(false));
  CHECK_ERROR(cpus.Fetch("total"), kFailedPrecondition, "'total' is not initialised");
  cpus.Do("start");
  cpus.Do("add");
  CHECK(cpus.Number("after") == 12);
  CHECK_ERROR(cpus.Fetch("total", 1), kFailedPrecondition);
  cpus.Do("send");
  CHECK(cpus.Number("total", 1) == -12);
  CHECK(cpus.Number("total", 0) == 12);
  CHECK_ERROR(cpus.Start(0, {.targets = {"starve"}}).Wait(), kFailedPrecondition, "for ever");
}

TEST_CASE("an iterator's handle works on its own device alone") {
  TwoCpus cpus([](GraphBuilder& g) {
    const auto numbers = SequenceIterator::OneShot([] { return Count(0, 3); });
    g.Fetch("here", numbers.Next());
    g.Fetch("handle", numbers.Handle());
    g.Fetch("there", NextAt(g.Feed("target", "string"), g.Feed("fed", "string")));
  });
  const Tensor handle = Must(cpus.Fetch("handle"));
  const auto next_at = [&](const std::string& target) {
    return cpus.Start(1, {{"target", "fed"}, {"there"}}, {Tensor::Scalar(target), handle}).Wait();
  };
  CHECK(Must(cpus.Fetch("handle")) == handle);
  CHECK(Must(cpus.Fetch("handle", 1)) != handle);  // Though the run's random key is the same.
  CHECK(cpus.Number("here") == 0);
  CHECK_ERROR(next_at("/cpu:1"), kInvalidArgument, "no iterator on this device");
  CHECK(Must(next_at("/cpu:0"))[0] == Tensor::Scalar<int64_t>(1));
  CHECK(cpus.Number("here") == 2);
  CHECK_ERROR(next_at("/cpu:0"), kOutOfRange);
  CHECK_ERROR(cpus.Fetch("here"), kOutOfRange);
}

TEST_CASE("an iterator gives named elements, and starts again when it is initialised") {
  TwoCpus cpus([](GraphBuilder& g) {
    const Expr rows = Map(Count(1, 9), [](X n) { return Tuple({{"z", n}, {"a", -n}}); });
    const auto iterator = SequenceIterator::Shared("rows", rows.type().element());
    g.Target("start", [&] { iterator.Initialize(rows); });
    g.Fetch("row", iterator.Next());
  });
  CHECK_ERROR(cpus.Fetch("row/z"), kFailedPrecondition, "not initialised");
  cpus.Do("start");
  CHECK(cpus.Number("row/z") == 1);
  CHECK(cpus.Number("row/a") == -2);
  cpus.Do("start");
  CHECK(cpus.Number("row/z") == 1);
}

TEST_CASE("runs that read one iterator take turns, and one that is cancelled leaves the line") {
  constexpr int kReaders = 20;
  const Queue gate = Queue::Shared("gate", kNumber, kReaders);
  TwoCpus cpus([&](GraphBuilder& g) {
    const auto gated = [&] { return Map(Count(0, 99), [&](X n) { return n + gate.Dequeue(); }); };
    g.Fetch("next", SequenceIterator::OneShot(gated).Next());
    g.Target("open", [&] { gate.Enqueue(100); });
  });
  std::vector<Pending<Tensors>> reads;
  for (int i = 0; i < kReaders; ++i) reads.push_back(cpus.Start(0, {.fetches = {"next"}}));
  const CancelSource impatient;
  Pending<Tensors> dropped = cpus.Start(0, {.fetches = {"next"}}, {}, impatient.token());
  impatient.Cancel();
  CHECK_ERROR(std::move(dropped).Wait(), kCancelled);
  for (int i = 0; i < kReaders; ++i) cpus.Do("open");
  std::vector<int64_t> seen;
  for (Pending<Tensors>& read : reads)
    seen.push_back(Must(std::move(read).Wait())[0].scalar<int64_t>());
  std::ranges::sort(seen);
  std::vector<int64_t> expected(kReaders);
  std::iota(expected.begin(), expected.end(), 100);
  CHECK(seen == expected);
}

TEST_CASE("a generator streams from another device, and each pass is finished once") {
  const Variable finishes = Variable::Shared("finishes", kNumber);
  const auto source = SequenceIterator::Shared("source", kNumber);
  TwoCpus cpus([&](GraphBuilder& g) {
    const Expr there = Text("/cpu:1");
    const Expr stream = Generate(
        [&] {
          return RemoteCall(there, [&] { return source.Initialize(Count(5, 7)), source.Handle(); });
        },
        [&](X handle) { return NextAt(there, handle); },
        [&](X) { RemoteCall(there, [&] { finishes.AssignAdd(1); }); });
    const auto reader = SequenceIterator::Shared("reader", kNumber);
    g.Target("zero", [&] { finishes.Assign(0); });
    g.Target("start", [&] { reader.Initialize(stream); });
    g.Fetch("next", reader.Next());
    g.Fetch("finishes", finishes.Read());
  });
  cpus.Do("zero", 1);
  cpus.Do("start");
  CHECK(cpus.Number("next") == 5);
  CHECK(cpus.Number("finishes", 1) == 0);
  cpus.Do("start");
  CHECK(cpus.Number("finishes", 1) == 1);
  CHECK(cpus.Number("next") == 5);
  CHECK(cpus.Number("next") == 6);
  for (int i = 0; i < 2; ++i) CHECK_ERROR(cpus.Fetch("next"), kOutOfRange);
  cpus.Do("start");
  CHECK(cpus.Number("finishes", 1) == 2);
}

}  // namespace
}  // namespace muster::testing
