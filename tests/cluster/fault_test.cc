// Tasks and drivers that die, deadlines, and closing.
#include <unistd.h>

#include <cstdlib>
#include <future>

#include "absl/time/clock.h"
#include "muster/cluster/master/master_codec.h"
#include "muster/service/support/connect_options.h"
#include "tests/cluster/workers.h"

namespace muster::testing {
namespace {

using cluster::Session;

constexpr int32_t kLargeElements = 32 << 20;

// "stuck" needs a dequeue on task 1 that waits for "put", and a tensor that waits for it on task 2.
Graph Stuck(int32_t elements = 1) {
  const std::vector dtypes = {DType::kFloat32};
  const Attrs types = {{"component_types", dtypes}};
  return Graph({{"queue", "FIFOQueueV2", {}, types, Task(1)},
                {"take", "QueueDequeueV2", {"queue"}, types},
                Const("one", Float(1), Task(2)),
                {"put", "QueueEnqueueV2", {"queue", "one"}, {{"Tcomponents", dtypes}}},
                Const("size", Tensor::Vector({elements}), Task(2)),
                {"held", "Fill", {"size", "one"}, {}, Task(2)},
                {"stuck", "AddV2", {"held", "take"}, {}, Task(2)},
                {"broken", "Reshape", {"held", "held"}, {}, Task(0)}});
}

std::future<absl::Status> RunStuck(Session& session, const CancelToken& cancel = {}) {
  return std::async(std::launch::async, [&session, cancel] {
    return session.Run({}, {"stuck"}, {}, {cancel}).status();
  });
}

// The dequeue has gone too, if it takes nothing from the next step.
void CheckNothingIsLeft(Workers& workers, Session& session) {
  REQUIRE(workers.ComeToSteps(0, {0, 1, 2}));
  Must(session.Run({}, {}, {"put"}));
  CHECK(Must(session.Run({}, {"stuck"})) == Tensors{Tensor::Vector({2.F})});
}

TEST_CASE("A task that dies fails the step, and the others drop its tensors") {
  Workers workers(3);
  const auto session = workers.Connect(Stuck(kLargeElements));
  const size_t limit = workers[2].ResidentBytes() + kLargeElements * sizeof(float) / 2;
  auto step = RunStuck(*session);
  CHECK(Eventually([&] { return workers[2].ResidentBytes() > limit; }));
  workers[1].Kill();
  CHECK_ERROR(step.get(), kUnavailable, "task /job:worker/replica:0/task:1 at",
              workers[1].address());
  CHECK(workers.ComeToSteps(0, {0, 2}));
  if (std::getenv("MUSTER_SANITIZER") == nullptr) {  // A sanitizer holds on to freed memory.
    CHECK(Eventually([&] { return workers[2].ResidentBytes() < limit; }));
  }

  CHECK_ERROR(session->Run({}, {"stuck"}), kUnavailable, "task /job:worker/replica:0/task:1 at");
  CHECK_ERROR(session->Run({}, {"take"}), kUnavailable, "task /job:worker/replica:0/task:1 at");
  CHECK(Must(session->Run({}, {"one"})) == Tensors{Float(1)});
  CHECK_ERROR(Session::Connect(workers[0].address(), Graph(), workers.options()), kUnavailable,
              "task /job:worker/replica:0/task:1 at");
}

TEST_CASE("A task that freezes fails the step") {
  Workers workers(3, {"--peer-timeout", "4"});
  const auto session = workers.Connect(Stuck());
  auto step = RunStuck(*session);
  CHECK(workers.ComeToSteps(2, {1, 2}));
  workers[1].Freeze();
  CHECK_ERROR(step.get(), kUnavailable, "task /job:worker/replica:0/task:1 at");
  CHECK(workers.ComeToSteps(0, {0, 2}));
}

TEST_CASE("A master that dies fails the step, and its tasks drop the session") {
  Workers workers(3);
  const auto session = workers.Connect(Stuck());
  auto step = RunStuck(*session);
  CHECK(workers.ComeToSteps(2, {1, 2}));
  workers[0].Kill();
  CHECK_ERROR(step.get(), kUnavailable, workers[0].address());
  for (const int task : {1, 2})
    CHECK(Eventually([&] { return workers[task].usage() == cluster::Usage(); }));
}

TEST_CASE("A step stops on every task") {
  Workers workers(3);
  const auto session = workers.Connect(Stuck());
  SECTION("when it is cancelled") {
    const CancelSource cancel;
    auto step = RunStuck(*session, cancel.token());
    CHECK(workers.ComeToSteps(2, {1, 2}));
    cancel.Cancel();
    CHECK_ERROR(step.get(), kCancelled);
    CheckNothingIsLeft(workers, *session);
  }
  SECTION("at its deadline") {
    CHECK_ERROR(RunStuck(*session, CancelToken::After(absl::Milliseconds(300))).get(),
                kDeadlineExceeded);
    CheckNothingIsLeft(workers, *session);
  }
  SECTION("at its session's timeout") {
    cluster::SessionOptions options = workers.options();
    options.operation_timeout = absl::Milliseconds(300);
    const auto hasty = Must(Session::Connect(workers[0].address(), Stuck(), options));
    CHECK_ERROR(RunStuck(*hasty).get(), kDeadlineExceeded);
    CHECK(workers.ComeToSteps(0, {0, 1, 2}));
  }
  SECTION("when one of its nodes fails") {
    CHECK_ERROR(session->Run({}, {"stuck", "broken"}), kInvalidArgument, "'broken'", Cpu(0));
    CheckNothingIsLeft(workers, *session);
  }
  SECTION("when its session is closed") {
    auto step = RunStuck(*session);
    CHECK(workers.ComeToSteps(2, {1, 2}));
    Must(session->Close());
    CHECK_ERROR(step.get(), kCancelled, "closed");
    CHECK(workers.ComeToRest());
  }
}

TEST_CASE("A deadline and closing stop a step in this process") {
  const auto session = Must(Session::InProcess(Stuck(), {.allow_soft_placement = true}));
  auto waiting = RunStuck(*session);
  CHECK_ERROR(RunStuck(*session, CancelToken::After(absl::Milliseconds(100))).get(),
              kDeadlineExceeded);
  Must(session->Close());
  CHECK_ERROR(waiting.get(), kCancelled, "closed");
}

// The next test runs this as a process of its own.
TEST_CASE("Driver", "[.]") {
  const char* const text = std::getenv("MUSTER_TEST_CLUSTER");
  REQUIRE(text != nullptr);
  const auto cluster = Must(cluster::ClusterSpec::Parse(text));
  const auto session = Must(Session::Connect(cluster.jobs.at("worker").at(0), Stuck(), {cluster}));
  Must(session->Run({}, {"stuck"}));
}

TEST_CASE("A dead driver's session is freed") {
  Workers workers(3);
  Process driver({"/usr/bin/env", "MUSTER_TEST_CLUSTER=" + workers.options().cluster.ToString(),
                  Concat("/proc/", getpid(), "/exe"), "Driver"});
  CHECK(workers.ComeToSteps(2, {1, 2}));
  driver.Kill();
  CHECK(workers.ComeToRest());
}

TEST_CASE(
    "A driver that only makes calls, as TensorFlow's, keeps its session while it is connected") {
  using namespace cluster::internal;
  Workers workers(2, {"--lease", "0.1"});
  auto connection = Connection::Make(Must(ToConnectOptions(workers[0].address(), {})));
  const Rope request = Must(Encode([&](Writer& out) {
    WriteCreate(out, {Graph(), workers.options(), "grpc://" + workers[0].address()});
  }));
  std::promise<absl::Status> created;
  connection->Start(
      "tensorflow.MasterService/CreateSession", {request}, Connection::Requests::kAllGiven,
      absl::InfiniteFuture(),
      {[](const Received& /*response*/) {},
       [&](const ClientCall::Outcome& outcome) { created.set_value(outcome.status); }});
  Must(created.get_future().get());
  absl::SleepFor(absl::Milliseconds(500));
  CHECK(workers[0].usage().sessions == 1);
  CHECK(workers[1].usage().tasks == 1);
  connection.reset();
  CHECK(workers.ComeToRest());
}

TEST_CASE("A worker bounds its sessions") {
  Workers workers(2, {"--max-sessions", "1"});
  auto first = workers.Connect(Graph());
  CHECK_ERROR(Session::Connect(workers[0].address(), Graph()), kResourceExhausted, "master of 1");
  CHECK_ERROR(Session::Connect(workers[0].address(), Graph(), workers.options()),
              kResourceExhausted, "/task:1");
  first.reset();
  CHECK(workers.ComeToRest());
  CHECK(Must(workers.Connect(Graph())->ListDevices()).size() == 4);
}

TEST_CASE("A session that is closed or reset makes room at once") {
  const ScratchFolder folder;
  const std::string chief = "unix:" + folder / "chief";
  const std::string ps = "unix:" + folder / "ps";
  const std::string spec = Concat("chief=", chief, ";ps=", ps);
  const WorkerProcess master({"--listen", chief, "--cluster", spec, "--job", "chief"});
  WorkerProcess task({"--listen", ps, "--cluster", spec, "--job", "ps", "--max-sessions", "1"});
  for (int i = 0; i < 30; ++i) Must(Must(Session::Connect(chief, Graph()))->Close());

  const auto first = Must(Session::Connect(chief, Graph()));
  Must(Session::Reset(chief));
  CHECK_ERROR(first->ListDevices(), kAborted);

  const auto second = Must(Session::Connect(chief, Graph()));
  task.Kill();
  CHECK_ERROR(Session::Reset(chief), kUnavailable, "/job:ps");
  CHECK_ERROR(second->ListDevices(), kAborted);
}

TEST_CASE("A step that has been quick can still be stopped when its feeds make it long") {
  Workers workers(2);
  const bool by_value = GENERATE(true, false);
  std::vector<Node> nodes = {Const("one", Float(1), Task(1)), {"x", "Placeholder"}};
  nodes.push_back(by_value ? Node{"m0", "Fill", {"x", "one"}, {}, Task(1)}
                           : Node{"m0", "MatMul", {"x", "x"}, {{"transpose_b", true}}, Task(1)});
  for (int i = 0; i < 30; ++i) {
    const std::string last = Concat("m", i);
    nodes.push_back({Concat("m", i + 1), "MatMul", {last, last}, {}, Task(1)});
  }
  const auto session = workers.Connect(Graph(nodes));
  const auto run = [&](int32_t side, const CancelToken& cancel) {
    const Tensor x =
        by_value ? Tensor::Vector({side, side}) : Must(Tensor::Zeros(DType::kFloat32, {side, 1}));
    return session->Run({{"x", x}}, {"m30"}, {}, {cancel}).status();
  };
  for (int i = 0; i < 10; ++i) Must(run(1, {}));
  const CancelSource cancel;
  auto step = std::async(std::launch::async, run, 5000, cancel.token());
  CHECK(workers.ComeToSteps(1, {1}));
  cancel.Cancel();
  CHECK_ERROR(step.get(), kCancelled);
  CHECK(workers.ComeToSteps(0, {0, 1}));
}

}  // namespace
}  // namespace muster::testing
