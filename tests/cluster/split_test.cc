// Graphs that are split among devices give what they give on one.
#include <future>
#include <numeric>
#include <random>

#include "tests/cluster/workers.h"

namespace muster::testing {
namespace {

using cluster::Session;

// Square matrices through arithmetic, conditionals, loops and variables, each node on any device.
class RandomGraph {
 public:
  explicit RandomGraph(int seed) : random_(seed), side_(seed % 10 == 0 ? 300 : 1 + seed % 23) {
    for (const char* name : {"x", "y"}) {
      values_.push_back(Add(Placeholder(name)));
      feeds.emplace_back(name, Matrix());
    }
    for (int i = 0; i < 40; ++i) Grow();
    for (int i = 0; i < 4; ++i) fetches.push_back(values_[values_.size() - 1 - 2 * i]);
  }

  // Draws each node's device from these.
  Graph On(const Strings& devices) {
    std::vector<Node> placed = nodes_;
    for (Node& node : placed) node.device = devices[Below(devices.size())];
    return Graph(std::move(placed));
  }

  cluster::Feeds feeds;
  Strings fetches;

 private:
  size_t Below(size_t count) { return random_() % count; }
  std::string Any() {
    return values_[values_.size() - 1 - Below(std::min<size_t>(values_.size(), 8))];
  }

  Tensor Matrix() {
    Tensor matrix = Must(Tensor::Allocate(DType::kFloat32, {side_, side_}));
    for (float& x : matrix.mutable_values<float>()) x = static_cast<float>(Below(2001)) / 1000 - 1;
    return matrix;
  }

  std::string Add(Node node) {
    if (node.name.empty()) node.name = Concat("n", nodes_.size());
    return nodes_.emplace_back(std::move(node)).name;
  }
  std::string Op(std::string op, Strings inputs, Attrs attrs = {}) {
    return Add({"", std::move(op), std::move(inputs), std::move(attrs)});
  }

  void Grow() {
    const size_t kind = Below(12);
    const Strings binary = {"AddV2", "Sub", "Mul", "Maximum"};
    const Strings unary = {"Tanh", "Neg", "Relu", "Identity"};
    std::string value;
    if (kind < 4) value = Op(binary[kind], {Any(), Any()});
    if (kind == 4) value = Op(unary[Below(4)], {Any()});
    if (kind == 5) value = Op("Tanh", {Op("AddV2", {Op("MatMul", {Any(), Any()}), Any()})});
    if (kind == 6) value = Op("Mul", {Any(), Add(Const("", Matrix()))});
    if (kind == 7) value = Op("Tanh", {Any(), "^" + Any()});
    if (kind == 8 || kind == 9) value = Conditional(Any(), kind == 9);
    if (kind == 10) value = Op("ReadVariableOp", Updated(NewVariable()));
    if (kind == 11) value = Loop();
    values_.push_back(value);
  }

  std::string Conditional(const std::string& value, bool nested) {
    const std::string sum = Op("Sum", {Any(), Add(Const("", Tensor::Vector({0, 1})))});
    const std::string test = Op("Less", {sum, Add(Const("", Float(0)))});
    const std::string fork = Op("Switch", {value, test});
    const std::string pivot = Op("Identity", {fork + ":1"});
    Node constant = Const("", Matrix());
    constant.inputs = {"^" + pivot};
    const std::string otherwise = Op("Tanh", {nested ? Conditional(fork, false) : fork});
    return Op("Merge", {otherwise, Op("Neg", {Add(constant)})});
  }

  // A handle, and a control edge from its assignment.
  Strings NewVariable() {
    const std::string handle = Add(VarHandle(Concat("v", nodes_.size())));
    return {handle, "^" + Op("AssignVariableOp", {handle, Any()})};
  }
  Strings Updated(const Strings& variable) {
    return {variable[0], "^" + Op("AssignAddVariableOp", {variable[0], Any(), variable[1]})};
  }

  // Three times, adds the state to one variable and takes the next state from that and another.
  std::string Loop() {
    const std::string frame = Concat("frame", nodes_.size());
    const auto enter = [&](Strings inputs, bool constant) {
      return Op("Enter", std::move(inputs), {{"frame_name", frame}, {"is_constant", constant}});
    };
    const std::string total = enter(NewVariable(), true);
    const std::string factor = enter(NewVariable(), true);
    const std::string count =
        Op("Merge", {enter({Add(Const("", Float(0)))}, false), frame + "/count"});
    const std::string state = Op("Merge", {enter({Any()}, false), frame + "/state"});
    const std::string go =
        Op("LoopCond", {Op("Less", {count, enter({Add(Const("", Float(3)))}, true)})});
    const std::string counted = Op("Switch", {count, go});
    const std::string kept = Op("Switch", {state, go});
    const std::string added = "^" + Op("AssignAddVariableOp", {total, kept + ":1"});
    const std::string next =
        Op("Mul", {Op("ReadVariableOp", {total, added}), Op("ReadVariableOp", {factor, added})});
    Add({frame + "/state", "NextIteration", {Op("Tanh", {next})}});
    Add({frame + "/count",
         "NextIteration",
         {Op("AddV2", {counted + ":1", enter({Add(Const("", Float(1)))}, true)})}});
    return Op("Exit", {kept});
  }

  std::mt19937 random_;
  const int64_t side_;
  std::vector<Node> nodes_;
  Strings values_;
};

TEST_CASE("Random graphs with random placement give the bits of one device") {
  const int tasks = GENERATE(2, 3);
  Workers workers(tasks);
  Strings devices = {"", "/cpu:1"};
  for (int task = 0; task < tasks; ++task)
    devices.insert(devices.end(), {Task(task), Cpu(task, 1)});
  for (int seed = 100 * tasks; seed < 100 * tasks + 20; ++seed) {
    CAPTURE(seed);
    RandomGraph graph(seed);
    const Tensors expected =
        Must(Must(Session::InProcess(graph.On({""})))->Run(graph.feeds, graph.fetches));
    const auto local =
        Must(Session::InProcess(graph.On({"/cpu:0", "/cpu:1", "/cpu:2"}), {}, {.cpu_devices = 3}));
    const auto remote = Must(
        Session::Connect(workers[seed % tasks].address(), graph.On(devices), workers.options()));
    for (Session* session : {local.get(), remote.get()}) {
      // Segments that have proved quick take another path.
      for (int i = 0; i < 4; ++i)
        REQUIRE(Must(session->Run(graph.feeds, graph.fetches)) == expected);
      std::vector<cluster::NodeTrace> trace;
      REQUIRE(Must(session->Run(graph.feeds, graph.fetches, {}, {.trace = &trace})) == expected);
      const auto partial = Must(session->StartPartialRun({"x", "y"}, graph.fetches));
      Must(partial->Run({graph.feeds[1]}, {}));
      REQUIRE(Must(partial->Run({graph.feeds[0]}, graph.fetches)) == expected);
    }
  }
  CHECK(workers.ComeToRest());
}

TEST_CASE("Tensors of any kind cross in every direction, many times in a step") {
  Workers workers(3);
  std::vector<Node> nodes = {{"n0", "Placeholder"}};
  const std::vector<int> route = {1, 2, 0, 2, 1, 0, 1, 2, 1};
  for (size_t i = 0; i < route.size(); ++i) {
    nodes.push_back({Concat("n", i + 1), "Identity", {Concat("n", i)}, {}, Cpu(route[i], i % 2)});
  }
  const auto session = workers.Connect(Graph(nodes));
  Tensor large = Must(Tensor::Allocate(DType::kInt32, {1100, 1000}));
  std::iota(large.mutable_data<int32_t>(), large.mutable_data<int32_t>() + large.size(), 0);
  for (const Tensor& tensor :
       {large, Must(Tensor::Zeros(DType::kFloat64, {0, 3})), Tensor::Scalar(true),
        Tensor::Vector<std::string>({"", std::string("\0\xff", 2), std::string(3 << 20, 'x')})}) {
    CHECK((Must(session->Run({{"n0", tensor}}, {"n9", "n4"})) == Tensors{tensor, tensor}));
  }
}

TEST_CASE("A tensor list crosses tasks") {
  Workers workers(2);
  const Attrs floats = {{"element_dtype", DType::kFloat32}};
  const auto session = workers.Connect(
      Graph({Const("shape", Tensor::Vector<int32_t>({})),
             Const("items", Tensor::Vector({1.F, 2.F})),
             Const("three", Float(3)),
             {"list", "TensorListFromTensor", {"items", "shape"}, floats, Task(0)},
             {"longer", "TensorListPushBack", {"list", "three"}, floats, Task(1)},
             {"stacked", "TensorListStack", {"longer", "shape"}, floats, Task(0)}}));
  CHECK(Must(session->Run({}, {"stacked"})) == Tensors{Tensor::Vector({1.F, 2.F, 3.F})});
  CHECK(Trace(*session, {}, {"stacked"}).at("longer") == Cpu(1));
}

TEST_CASE("A branch that is not taken runs on no task") {
  Workers workers(3);
  const auto session =
      workers.Connect(Graph({Placeholder("test", DType::kBool),
                             Const("c", Float(2)),
                             VarHandle("v", Task(2)),
                             {"fork", "Switch", {"c", "test"}, {}, Task(0)},
                             {"then", "Neg", {"fork:1"}, {}, Task(1)},
                             {"effect", "AssignVariableOp", {"v", "c", "^then"}},
                             {"done", "VarIsInitializedOp", {"v"}},
                             {"result", "Merge", {"fork:0", "then"}, {}, Task(2)}}));
  const cluster::Feeds no = {{"test", Tensor::Scalar(false)}};
  CHECK(Must(session->Run(no, {"result"}, {"effect"})) == Tensors{Float(2)});
  CHECK_FALSE(Trace(*session, no, {"result"}).contains("then"));
  CHECK_ERROR(session->Run(no, {"then"}), kInvalidArgument, "not taken");
  CHECK(Must(session->Run({}, {"done"})) == Tensors{Tensor::Scalar(false)});
  CHECK(Must(session->Run({{"test", Tensor::Scalar(true)}}, {"result"}, {"effect"})) ==
        Tensors{Float(-2)});
  CHECK(Must(session->Run({}, {"done"})) == Tensors{Tensor::Scalar(true)});
}

TEST_CASE("A function's nodes go to their own devices, and to their variables") {
  Workers workers(3);
  const GraphFunction function{
      .name = "f",
      .parameters = {{"a", DType::kResource}, {"b", DType::kResource}},
      .results = {{"result", DType::kFloat32, "negative:y:0"}},
      .nodes = {{"read_a", "ReadVariableOp", {"a"}},
                {"read_b", "ReadVariableOp", {"b"}},
                {"sum", "AddV2", {"read_a:value:0", "read_b:value:0"}, {}, "/cpu:1"},
                {"negative", "Neg", {"sum:z:0"}}}};
  const Attrs branches = {{"then_branch", FunctionName{"f"}},
                          {"else_branch", FunctionName{"f"}},
                          {"Tout", std::vector{DType::kFloat32}}};
  const auto session = workers.Connect(Graph({VarHandle("a", Task(0)),
                                              VarHandle("b", Task(1)),
                                              Const("c", Float(2)),
                                              {"set_a", "AssignVariableOp", {"a", "c"}},
                                              {"set_b", "AssignVariableOp", {"b", "c"}},
                                              {"call", "f", {"a", "b"}, {}, Task(2)},
                                              {"branch", "If", {"c", "a", "b"}, branches, Task(2)}},
                                             {function}));
  CHECK_ERROR(session->Run({}, {"branch"}), kFailedPrecondition);
  Must(session->Run({}, {}, {"set_a", "set_b"}));
  CHECK(Must(session->Run({}, {"call", "branch"})) == Tensors{Float(-4), Float(-4)});
  const auto trace = Trace(*session, {}, {"call"});
  CHECK(trace.at("call") == Cpu(2));
  CHECK(trace.at("call/read_b") == Cpu(1));
  CHECK(trace.at("call/sum") == Cpu(2, 1));
}

TEST_CASE("An op that waits holds up nothing else in its step") {
  Workers workers(2);
  const std::vector dtypes = {DType::kFloat32};
  const Attrs types = {{"component_types", dtypes}};
  const auto session = workers.Connect(
      Graph({{"queue", "FIFOQueueV2", {}, types, Task(1)},
             {"take", "QueueDequeueV2", {"queue"}, types},
             Const("c", Float(2), Task(1)),
             {"put", "QueueEnqueueV2", {"queue", "c"}, {{"Tcomponents", dtypes}}}}));
  CHECK(Must(session->Run({}, {"take"}, {"put"})) == Tensors{Float(2)});
}

TEST_CASE("Steps run at once, and each gets its own tensors") {
  Workers workers(3);
  const auto session = workers.Connect(Graph({Placeholder("x"),
                                              VarHandle("v", Task(1)),
                                              Const("one", Float(1)),
                                              {"set", "AssignVariableOp", {"v", "x"}},
                                              {"count", "AssignAddVariableOp", {"v", "one"}},
                                              {"read", "ReadVariableOp", {"v"}},
                                              {"a", "Neg", {"x", "^count"}, {}, Task(1)},
                                              {"b", "AddV2", {"a", "a"}, {}, Task(2)}}));
  Must(session->Run({{"x", Float(0)}}, {}, {"set"}));
  std::vector<std::future<int>> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.push_back(std::async(std::launch::async, [&, thread] {
      int right = 0;
      for (int i = 1; i <= 50; ++i) {
        const auto x = static_cast<float>(100 * thread + i);
        right +=
            session->Run({{"x", Float(x)}}, {"b"}).value_or(Tensors()) == Tensors{Float(-2 * x)};
      }
      return right;
    }));
  }
  for (std::future<int>& thread : threads) CHECK(thread.get() == 50);
  CHECK(Must(session->Run({}, {"read"})) == Tensors{Float(400)});
}

TEST_CASE("An op that Grappler fused runs on its own device") {
  Workers workers(2);
  const Attrs floats = {{"T", DType::kFloat32}};
  const Attrs gelu = {
      {"T", DType::kFloat32}, {"fused_ops", Strings{"BiasAdd", "GeluExact"}}, {"num_args", 1}};
  const auto session =
      workers.Connect(Graph({Placeholder("x"),
                             Const("bias", Tensor::Vector({-99.F}), Task(0)),
                             {"dense", "_FusedMatMul", {"x", "x", "bias"}, gelu, Cpu(1)},
                             {"swish", "_MklSwish", {"dense"}, floats, Cpu(1, 1)}}));
  const auto matrix = [](float x) { return Must(Float(x).Reshaped({1, 1})); };
  // Both activations leave a large number as it is.
  CHECK(Must(session->Run({{"x", matrix(20)}}, {"swish"})) == Tensors{matrix(301)});
  CHECK(Trace(*session, {{"x", matrix(20)}}, {"swish"}) ==
        std::map<std::string, std::string>{
            {"bias", Cpu(0)}, {"dense", Cpu(1)}, {"swish", Cpu(1, 1)}});
}

TEST_CASE("A function that lists no effects runs the updates that no result needs") {
  Workers workers(2);
  const GraphFunction function{.name = "f",
                               .parameters = {{"v", DType::kResource}, {"x", DType::kFloat32}},
                               .results = {{"result", DType::kFloat32, "x"}},
                               .nodes = {{"set", "AssignVariableOp", {"v", "x"}}},
                               .stateful = true};
  const auto session = workers.Connect(Graph(
      {VarHandle("v", Task(1)), Const("c", Float(2)), {"call", "f", {"v", "c"}}}, {function}));
  Must(session->Extend(Graph({{"read", "ReadVariableOp", {"v"}}}, {function})));
  CHECK(Must(session->Run({}, {"call"})) == Tensors{Float(2)});
  CHECK(Must(session->Run({}, {"read"})) == Tensors{Float(2)});
}

TEST_CASE("Damaged graphs run or are refused, and never hang") {
  const Strings ops = {"Switch",   "Merge",    "Enter",          "Exit",        "NextIteration",
                       "LoopCond", "NoOp",     "Const",          "Identity",    "IdentityN",
                       "_Arg",     "_Retval",  "ControlTrigger", "VariableV2",  "RefSwitch",
                       "RefEnter", "RefMerge", "Assign",         "VarHandleOp", "_MklSwish"};
  for (int seed = 100; seed < 400; ++seed) {
    if (seed % 10 == 0) continue;  // Those are large.
    CAPTURE(seed);
    RandomGraph graph(seed);
    std::vector<Node> nodes = graph.On({"/cpu:0", "/cpu:1"}).nodes();
    std::mt19937 random(seed);
    for (int i = 0; i <= seed % 3; ++i) {
      Node& node = nodes[random() % nodes.size()];
      const std::string other = nodes[random() % nodes.size()].name;
      const size_t kind = random() % 5;
      if (kind == 0) node = {node.name, ops[random() % ops.size()], node.inputs, {}, node.device};
      if (kind == 1) node.inputs.push_back("^" + other);
      if (kind == 2 && !node.inputs.empty()) node.inputs[random() % node.inputs.size()] = other;
      if (kind == 3) graph.fetches.push_back(other);
      if (kind == 4) graph.feeds.emplace_back(other, Float(1));
    }
    const auto session = Must(Session::InProcess(Graph(nodes), {}, {.cpu_devices = 2}));
    const absl::Status status =
        session->Run(graph.feeds, graph.fetches, {}, {CancelToken::After(absl::Seconds(60))})
            .status();
    CAPTURE(status);
    CHECK((status.ok() || absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status)));
  }
}

}  // namespace
}  // namespace muster::testing
