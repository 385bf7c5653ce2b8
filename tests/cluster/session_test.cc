// Clusters, devices, state and partial runs.
#include <cstdlib>

#include "muster/cluster/internal/peer_policy.h"
#include "tests/cluster/workers.h"
#include "tests/support/certificates.h"

namespace muster::testing {
namespace {

using cluster::ClusterSpec;
using cluster::Session;
using cluster::SessionOptions;
using Devices = std::map<std::string, std::string>;

// Fetch "v/read", and run "v/set" with a feed "v/x" or "v/increase".
Graph Counter(const std::string& device, const std::string& container = "") {
  return Graph({VarHandle("v", device, container),
                Placeholder("v/x"),
                Const("v/one", Float(1)),
                {"v/set", "AssignVariableOp", {"v", "v/x"}},
                {"v/increase", "AssignAddVariableOp", {"v", "v/one"}},
                {"v/read", "ReadVariableOp", {"v"}}});
}
void Set(Session& session, float value) {
  Must(session.Run({{"v/x", Float(value)}}, {}, {"v/set"}));
}
absl::StatusOr<Tensors> Read(Session& session) { return session.Run({}, {"v/read"}); }

TEST_CASE("A session is created, extended, run, called and closed") {
  Workers workers(1);
  const Graph graph({Placeholder("x"),
                     Const("two", Float(2), "/cpu:1"),
                     {"twice", "Mul", {"x", "two"}, {}, "/device:CPU:0"}});
  const auto session =
      Must(GENERATE(true, false) ? Session::InProcess(graph, {}, {.cpu_devices = 2})
                                 : Session::Connect(workers[0].address(), graph));
  CHECK(Must(session->ListDevices()) == Strings{"/job:localhost/replica:0/task:0/device:CPU:0",
                                                "/job:localhost/replica:0/task:0/device:CPU:1"});
  CHECK(Must(session->Run({{"x", Float(4)}}, {"twice", "x:0", "twice"})) ==
        Tensors{Float(8), Float(4), Float(8)});
  CHECK(Must(session->Run({{"two:0", Float(3)}, {"x", Float(4)}}, {"twice"})) ==
        Tensors{Float(12)});
  CHECK(Must(session->Run({}, {})).empty());

  CHECK_ERROR(session->Run({}, {"twice"}), kInvalidArgument, "not fed", "'x'");
  CHECK_ERROR(session->Run({}, {"more"}), kNotFound, "fetch 'more'");
  CHECK_ERROR(session->Run({{"y", Float(1)}}, {"two"}), kNotFound, "feed 'y'");
  CHECK_ERROR(session->Run({}, {}, {"go"}), kNotFound, "target 'go'");
  CHECK_ERROR(session->Run({}, {"two:1"}), kInvalidArgument, "no output 1");
  CHECK_ERROR(session->Run({{"x", Tensor::Scalar(1)}}, {"twice"}), kInvalidArgument, "float32");

  const Node more{"more", "AddV2", {"twice", "two"}, {}, "/cpu:1"};
  CHECK_ERROR(session->Extend(Graph({more, Placeholder("x")})), kInvalidArgument, "two nodes");
  CHECK_ERROR(session->Extend(Graph({{"odd", "Neg", {"none"}}})), kInvalidArgument, "'none'");
  Must(session->Extend(Graph({more, {"unknown", "NoSuchOp"}})));
  CHECK_ERROR(session->Run({}, {}, {"unknown"}), kUnimplemented, "NoSuchOp");
  const auto callable = Must(session->MakeCallable({"x"}, {"more"}));
  for (const float x : {1, 2, 3, 4})
    CHECK(Must(callable->Run({Float(x)})) == Tensors{Float(2 * x + 2)});
  CHECK_ERROR(callable->Run({}), kInvalidArgument, "expected 1 feeds");

  Must(session->Close());
  CHECK_ERROR(session->Run({}, {"two"}), kCancelled, "closed");
  CHECK_ERROR(callable->Run({Float(1)}), kCancelled, "closed");
  CHECK(workers.ComeToRest());
}

TEST_CASE("Any member can be the master, and nothing else") {
  Workers workers(3);
  const Graph graph({Const("a", Float(1), Task(0)),
                     Const("b", Float(2), Task(1)),
                     {"sum", "AddV2", {"a", "b"}, {}, Task(2)},
                     {"anywhere", "Neg", {"sum"}}});
  for (int master = 0; master < 3; ++master) {
    const auto session =
        Must(Session::Connect(workers[master].address(), graph, workers.options()));
    CHECK(Must(session->Run({}, {"anywhere"})) == Tensors{Float(-3)});
    CHECK(Trace(*session, {}, {"anywhere"}).at("anywhere") == Cpu(master));
    CHECK(Must(session->ListDevices()).size() == 6);
  }
  SessionOptions options = workers.options();
  options.cluster.jobs["worker"].erase(2);
  CHECK_ERROR(Session::Connect(workers[2].address(), Graph(), options), kInvalidArgument,
              "not included");
  CHECK_ERROR(Session::InProcess(Graph(), options), kInvalidArgument, "members");
  options.cluster.jobs["again"][0] = workers[0].address();
  CHECK_ERROR(Session::Connect(workers[0].address(), Graph(), options), kInvalidArgument,
              "several");
  CHECK(workers.ComeToRest());
}

TEST_CASE("A worker is in several sessions at once, under other names and with other peers") {
  Workers workers(3);
  const auto connect = [&](int master, const std::string& job, int task) {
    const ClusterSpec cluster{
        {{"chief", {{0, workers[master].address()}}}, {job, {{task, workers[1].address()}}}}};
    return Must(Session::Connect(workers[master].address(), Counter("/job:" + job), {cluster}));
  };
  const auto first = connect(0, "ps", 0);
  const auto second = connect(2, "reader", 7);
  Set(*first, 1);
  Set(*second, 2);
  CHECK(Must(Read(*first)) == Tensors{Float(1)});
  CHECK(Must(Read(*second)) == Tensors{Float(2)});
  CHECK(Trace(*first, {}, {"v/read"}).at("v") == "/job:ps/replica:0/task:0/device:CPU:0");
  CHECK(Trace(*second, {}, {"v/read"}).at("v") == "/job:reader/replica:0/task:7/device:CPU:0");
  CHECK(workers[1].usage().tasks == 2);
}

TEST_CASE("A session that brings no cluster takes the worker's own") {
  const ScratchFolder folder;
  const std::string ps = "unix:" + folder / "ps";
  const std::string chief = "unix:" + folder / "chief";
  const std::string spec = Concat("ps=", ps, "; worker=3@", chief);
  WorkerProcess first({"--listen", ps, "--cluster", spec, "--job", "ps"});
  const WorkerProcess second(
      {"--listen", chief, "--cluster", spec, "--job", "worker", "--task", "3"});
  {
    const auto session = Must(Session::Connect(chief, Counter("/job:ps")));
    CHECK(Must(session->ListDevices()) == Strings{Cpu(3), "/job:ps/replica:0/task:0/device:CPU:0"});
    Set(*session, 5);
  }
  CHECK(Must(Read(*Must(Session::Connect(ps, Counter("/job:ps"))))) == Tensors{Float(5)});

  Must(Session::Reset(chief));
  CHECK_ERROR(Read(*Must(Session::Connect(ps, Counter("/job:ps")))), kFailedPrecondition);

  first.Kill();
  CHECK_ERROR(Session::Connect(chief, Graph()), kUnavailable, "/job:ps/replica:0/task:0");
  const auto alone = Must(Session::Connect(chief, Graph(), {.device_filters = {"/job:worker"}}));
  CHECK(Must(alone->ListDevices()) == Strings{Cpu(3)});
}

TEST_CASE("A worker refuses flags that give it no place in its cluster") {
  const auto refusal = [](const Strings& flags) {
    Process worker(WorkerCommand(flags));
    CHECK(worker.Wait() == 1);
    return worker.log();
  };
  CHECK_THAT(refusal({"--job", "ps"}), Catch::Contains("go together"));
  CHECK_THAT(refusal({"--cluster", "ps=localhost:0", "--job", "ps", "--task", "1"}),
             Catch::Contains("no task 1"));
  CHECK_THAT(refusal({"--cluster", "ps", "--job", "ps"}), Catch::Contains("JOB=HOST:PORT"));
  CHECK_THAT(refusal({"--peers", "127.0.0.0/33"}), Catch::Contains("0 to 32 bits"));
}

TEST_CASE("A cluster is read from text, and written back") {
  const ClusterSpec cluster = Must(ClusterSpec::Parse(" ps = a:1 ;worker=b:1, 5@[::1]:2,c:3;"));
  CHECK(cluster.jobs.at("worker") ==
        std::map<int, std::string>{{0, "b:1"}, {5, "[::1]:2"}, {6, "c:3"}});
  CHECK(cluster.ToString() == "ps=a:1;worker=b:1,5@[::1]:2,c:3");
  CHECK_ERROR(ClusterSpec::Parse("a=x:1;a=y:1"), kInvalidArgument, "twice");
  CHECK_ERROR(ClusterSpec::Parse("a=x:1,0@y:1"), kInvalidArgument, "twice");
  CHECK_ERROR(ClusterSpec::Parse("a=-1@x:1"), kInvalidArgument, "task -1");
  CHECK_ERROR(ClusterSpec::Parse("a/b=x:1"), kInvalidArgument, "'a/b'");
  CHECK_ERROR(ClusterSpec::Parse("a=x"), kInvalidArgument, "HOST:PORT");
  CHECK_ERROR(ClusterSpec::Parse("a="), kInvalidArgument, "no tasks");
}

TEST_CASE("A worker dials only loopback peers, unless it is allowed others") {
  const ScratchFolder folder;
  const WorkerProcess other({"--listen", "unix:" + folder / "other"});
  const WorkerProcess strict;
  const WorkerProcess lenient({"--port", "0", "--peers", other.address()});
  const Graph graph({Const("a", Float(1), Task(1)), {"b", "Neg", {"a"}, {}, Task(2)}});
  const auto connect = [&](const WorkerProcess& master, const WorkerProcess& second) {
    const ClusterSpec cluster{
        {{"worker", {{0, master.address()}, {1, second.address()}, {2, other.address()}}}}};
    return Session::Connect(master.address(), graph, {cluster});
  };
  CHECK_ERROR(connect(strict, lenient), kPermissionDenied, "--peers", other.address());
  CHECK(other.usage() == cluster::Usage());

  // The master's leave is not its tasks'.
  const auto session = Must(connect(lenient, strict));
  CHECK(Must(session->Run({{"a", Float(2)}}, {"b"})) == Tensors{Float(-2)});
  CHECK_ERROR(session->Run({}, {"b"}), kPermissionDenied, "--peers");
}

TEST_CASE("Drivers and tasks speak mutual TLS, and a task that cannot is named") {
  const auto flags = [](const std::string& name) -> Strings {
    const TlsOptions tls = Tls(name, "ca");
    return {"--port=0", "--tls-cert=" + tls.certificate_file, "--tls-key=" + tls.key_file,
            "--tls-client-ca=" + tls.ca_file};
  };
  const WorkerProcess master(flags("server"));
  const WorkerProcess second(flags("server"));
  const Graph graph({Const("a", Float(1), Task(1)), {"b", "Neg", {"a"}, {}, Task(2)}});
  const RemoteOptions secure{.tls = Tls("client", "ca"), .connect_timeout = absl::Seconds(20)};
  const auto connect = [&](const WorkerProcess& third, const RemoteOptions& remote) {
    const ClusterSpec cluster{
        {{"worker", {{0, master.address()}, {1, second.address()}, {2, third.address()}}}}};
    return Session::Connect(master.address(), graph, {cluster}, remote);
  };
  const WorkerProcess trusted(flags("server"));
  CHECK(Must(Must(connect(trusted, secure))->Run({}, {"b"})) == Tensors{Float(-1)});
  CHECK_ERROR(connect(trusted, {}), kUnavailable, "TLS");
  CHECK_ERROR(connect(WorkerProcess(flags("stranger")), secure), kUnavailable, "task:2",
              "certificate");
  CHECK_ERROR(connect(WorkerProcess(), secure), kUnavailable, "task:2", "TLS");
}

TEST_CASE("Peers are matched as text, by host, port or network") {
  using cluster::internal::PeerPolicy;
  const auto allows = [](const Strings& peers, const std::string& address) {
    return Must(PeerPolicy::Parse(peers)).Check(address).ok();
  };
  for (const char* loopback : {"localhost:1", "127.0.0.1:1", "127.9.9.9:1", "[::1]:1"}) {
    CHECK(allows({}, loopback));
  }
  for (const char* other : {"192.0.2.1:1", "localhost.invalid:1", "[2001:db8::1]:1", "unix:/a"}) {
    CHECK_FALSE(allows({}, other));
  }
  CHECK(allows({"a.invalid"}, "A.invalid:7"));
  CHECK(allows({"a.invalid:7"}, "a.invalid:7"));
  CHECK_FALSE(allows({"a.invalid:7"}, "a.invalid:8"));
  CHECK(allows({"192.0.2.1"}, "192.0.2.1:7"));
  CHECK_FALSE(allows({"192.0.2.1"}, "192.0.2.2:7"));
  CHECK(allows({"192.0.2.128/25"}, "192.0.2.200:7"));
  CHECK_FALSE(allows({"192.0.2.128/25"}, "192.0.2.127:7"));
  CHECK(allows({"2001:db8::/32"}, "[2001:db8:5::1]:7"));
  CHECK(allows({"*"}, "a.invalid:7"));
  CHECK_FALSE(allows({"*"}, "unix:/a"));
}

TEST_CASE("Every spelling of a device resolves to its full name, as a trace shows") {
  Workers workers(2);
  const auto session =
      workers.Connect(Graph({Const("full", Float(1), Cpu(1, 1)),
                             Const("partial", Float(2), Task(1)),
                             Const("cpu", Float(3), "/cpu:1"),
                             Const("legacy", Float(4), "/job:worker/task:1/cpu:1"),
                             {"same", "Identity", {"full"}, {}, Task(0)},
                             {"sum", "AddN", {"same", "partial", "cpu", "legacy"}, {{"N", 4}}},
                             Const("unused", Float(5))}));
  CHECK(Trace(*session, {}, {"sum"}) == Devices{{"full", Cpu(1, 1)},
                                                {"partial", Cpu(1)},
                                                {"cpu", Cpu(0, 1)},
                                                {"legacy", Cpu(1, 1)},
                                                {"same", Cpu(0)},
                                                {"sum", Cpu(0)}});
}

TEST_CASE("A device that does not exist is refused, unless placement is soft") {
  Workers workers(2);
  SessionOptions soft = workers.options();
  soft.allow_soft_placement = true;
  for (const auto& [request, nearest] : Devices{{Task(1) + "/gpu:0", Cpu(1)},
                                                {Task(1) + "/cpu:2", Cpu(1)},
                                                {Task(2), Cpu(0)},
                                                {"/job:ps", Cpu(0)}}) {
    const Graph graph({Const("c", Float(1), request)});
    CHECK_ERROR(Session::Connect(workers[0].address(), graph, workers.options()), kInvalidArgument,
                request, Cpu(0), Cpu(0, 1), Cpu(1), Cpu(1, 1));
    const auto session = Must(Session::Connect(workers[0].address(), graph, soft));
    CHECK(Trace(*session, {}, {"c"}).at("c") == nearest);
  }
  CHECK_ERROR(Session::InProcess(Graph({Const("c", Float(1), "cpu0")})), kInvalidArgument, "cpu0");
  CHECK_ERROR(Session::InProcess(Graph(), {}, {.cpu_devices = 0}), kInvalidArgument, "from 1");
  CHECK(workers.ComeToRest());
}

TEST_CASE("Ops go to their state, and state never moves") {
  Workers workers(3);
  const Attrs beside_v = {{"_class", Strings{"loc:@v"}}};
  const auto session =
      workers.Connect(Graph({VarHandle("v", Task(1)),
                             VarHandle("free"),
                             Const("c", Float(3), Task(0)),
                             {"set", "AssignVariableOp", {"v", "c"}, {}, Task(2)},
                             {"set_free", "AssignVariableOp", {"free", "c"}, {}, Task(2)},
                             {"beside", "Neg", {"c"}, beside_v}}));
  CHECK(Trace(*session, {}, {"beside"}, {"set", "set_free"}) == Devices{{"v", Cpu(1)},
                                                                        {"set", Cpu(1)},
                                                                        {"beside", Cpu(1)},
                                                                        {"free", Cpu(2)},
                                                                        {"set_free", Cpu(2)},
                                                                        {"c", Cpu(0)}});
  Must(session->Extend(Graph({{"read", "ReadVariableOp", {"free"}, {}, Task(1)}})));
  CHECK(Must(session->Run({}, {"read"})) == Tensors{Float(3)});
  CHECK_ERROR(session->Extend(Graph({{"torn", "Neg", {"c"}, beside_v, Task(2)}})), kInvalidArgument,
              "beside 'v'");
  CHECK_ERROR(session->Run({}, {"v"}), kInvalidArgument, "resource");
}

TEST_CASE("Variables of both kinds live on their task from step to step") {
  Workers workers(3);
  const auto session = workers.Connect(Counter(Task(1)));
  Must(session->Extend(Graph({{"r", "VariableV2", {}, {}, Task(2)},
                              {"r/set", "Assign", {"r", "v/read"}, {}, Task(0)},
                              {"r/add", "AssignAdd", {"r", "v/read"}},
                              {"doubled", "AddV2", {"r", "r"}, {}, Task(1)}})));
  CHECK_ERROR(Read(*session), kFailedPrecondition, "'v'", Cpu(1));
  CHECK_ERROR(session->Run({}, {"doubled"}), kFailedPrecondition, "'r'", Cpu(2));
  Set(*session, 1);
  for (int i = 0; i < 9; ++i) Must(session->Run({}, {}, {"v/increase"}));
  CHECK(Must(session->Run({}, {"r/set"})) == Tensors{Float(10)});
  CHECK(Must(session->Run({}, {"r/add"})) == Tensors{Float(20)});
  CHECK(Must(session->Run({}, {"doubled", "r"})) == Tensors{Float(40), Float(20)});
}

TEST_CASE("Sessions that bring a cluster are isolated") {
  Workers workers(2);
  const auto first = workers.Connect(Counter(Task(1)));
  const auto second = workers.Connect(Counter(Task(1)));
  Set(*first, 1);
  CHECK_ERROR(Read(*second), kFailedPrecondition);
  Set(*second, 2);
  CHECK(Must(Read(*first)) == Tensors{Float(1)});
  Must(first->Close());
  CHECK(Must(Read(*second)) == Tensors{Float(2)});
  CHECK_ERROR(Read(*workers.Connect(Counter(Task(1)))), kFailedPrecondition);
}

TEST_CASE("Sessions that share see variables by name, which outlive them") {
  Workers workers(2);
  SessionOptions options = workers.options();
  options.share_session_state_in_clusterspec_propagation = true;
  Set(*Must(Session::Connect(workers[0].address(), Counter(Task(1)), options)), 7);
  CHECK(workers.ComeToRest());

  const Graph other({{"handle", "VarHandleOp", {}, {{"shared_name", "v"}}, "/job:ps"},
                     {"v/read", "ReadVariableOp", {"handle"}}});
  options.cluster = {{{"ps", {{0, workers[1].address()}}}}};
  CHECK(Must(Read(*Must(Session::Connect(workers[1].address(), other, options)))) ==
        Tensors{Float(7)});
  CHECK_ERROR(Read(*workers.Connect(Counter(Task(1)))), kFailedPrecondition);
}

TEST_CASE("Sessions that bring no cluster share, unless isolated, until a reset") {
  const WorkerProcess worker;
  const auto connect = [&](const std::string& container, bool isolate = false) {
    return Must(Session::Connect(worker.address(), Counter("", container),
                                 {.isolate_session_state = isolate}));
  };
  const auto first = connect("");
  Set(*first, 1);
  Set(*connect("a"), 2);
  Set(*connect("b"), 3);
  CHECK(Must(Read(*connect(""))) == Tensors{Float(1)});
  CHECK_ERROR(Read(*connect("", true)), kFailedPrecondition);

  Must(Session::Reset(worker.address(), {"a"}));
  CHECK_ERROR(Read(*first), kAborted, "reset");
  CHECK_ERROR(Read(*connect("a")), kFailedPrecondition);
  CHECK(Must(Read(*connect(""))) == Tensors{Float(1)});
  Must(Session::Reset(worker.address()));
  CHECK_ERROR(Read(*connect("")), kFailedPrecondition);
  CHECK(Must(Read(*connect("b"))) == Tensors{Float(3)});
}

// (a + b) * c across three tasks. Computing a + b increases the counter.
std::unique_ptr<Session> Staged(const Workers& workers) {
  auto session = workers.Connect(Counter(Task(1)));
  Must(session->Extend(Graph({Placeholder("a"),
                              Placeholder("b"),
                              Placeholder("c"),
                              {"sum", "AddV2", {"a", "b", "^v/increase"}, {}, Task(1)},
                              {"product", "Mul", {"sum", "c"}, {}, Task(2)},
                              {"negative", "Neg", {"c"}, {}, Task(1)}})));
  Set(*session, 0);
  return session;
}

TEST_CASE("A partial run is fed and read over several calls, and computes nothing twice") {
  Workers workers(3);
  const auto session = Staged(workers);
  const auto run = Must(session->StartPartialRun({"a", "b:0", "c"}, {"sum", "product"}));
  const auto other = Must(session->StartPartialRun({"a", "b", "c"}, {"negative", "product"}));
  CHECK_ERROR(run->Run({{"a", Float(1)}}, {"sum"}), kInvalidArgument, "needs 'b'");
  CHECK(Must(run->Run({{"a:0", Float(1)}, {"b", Float(2)}}, {"sum"})) == Tensors{Float(3)});
  CHECK_ERROR(run->Run({{"a", Float(1)}}, {}), kInvalidArgument, "already been fed");
  CHECK_ERROR(run->Run({}, {"sum"}), kInvalidArgument, "already been fetched");
  CHECK_ERROR(run->Run({}, {"product"}), kInvalidArgument, "needs 'c'");
  CHECK_ERROR(run->Run({}, {"negative"}), kInvalidArgument, "not specified");
  CHECK_ERROR(run->Run({{"v/x", Float(1)}}, {}), kInvalidArgument, "not specified");
  CHECK(Must(run->Run({{"c", Float(4)}}, {"product"})) == Tensors{Float(12)});
  CHECK(Must(Read(*session)) == Tensors{Float(1)});
  CHECK_ERROR(run->Run({}, {}), kInvalidArgument, "ended");

  CHECK(Must(other->Run({{"c", Float(2)}}, {"negative"})) == Tensors{Float(-2)});
  Must(other->Run({{"b", Float(5)}}, {}));
  CHECK(Must(other->Run({{"a", Float(6)}}, {"product"})) == Tensors{Float(22)});
  CHECK(workers.ComeToSteps(0, {0, 1, 2}));
}

TEST_CASE("A call of a partial run that has been answered can no longer cancel the run") {
  // A Fill of a fed size is never quick, so a compute thread gives the answer while this one waits.
  const auto session = Must(Session::InProcess(Graph({Placeholder("a", DType::kInt32),
                                                      Placeholder("b"),
                                                      Const("one", Float(1)),
                                                      {"first", "Fill", {"a", "one"}},
                                                      {"second", "AddV2", {"first", "b"}}})));
  for (int i = 0; i < 300; ++i) {
    const auto run = Must(session->StartPartialRun({"a", "b"}, {"first", "second"}));
    const CancelSource call;
    Must(run->Run({{"a", Tensor::Vector({1})}}, {"first"}, call.token()));
    call.Cancel();  // As the end of a gRPC call does.
    REQUIRE(Must(run->Run({{"b", Float(2)}}, {"second"})) == Tensors{Tensor::Vector({3.F})});
  }
}

TEST_CASE("An abandoned partial run is freed") {
  const bool by_its_driver = GENERATE(true, false);
  Workers workers(3, {"--lease", by_its_driver ? "600" : "0.3"});
  const auto session = Staged(workers);
  auto run = Must(session->StartPartialRun({"a", "b", "c"}, {"sum", "product"}));
  Must(run->Run({{"a", Float(1)}, {"b", Float(2)}}, {"sum"}));
  if (by_its_driver) {
    CHECK(workers.ComeToSteps(1, {2}));
    CHECK(workers[0].usage().partial_runs == 1);
    run.reset();
  }
  CHECK(workers.ComeToSteps(0, {0, 1, 2}));
  CHECK(workers[0].usage().partial_runs == 0);
  if (run) CHECK_ERROR(run->Run({{"c", Float(1)}}, {"product"}), kInvalidArgument, "abandoned");
  CHECK(Must(Read(*session)) == Tensors{Float(1)});
}

}  // namespace
}  // namespace muster::testing
