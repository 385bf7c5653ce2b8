#include <stdexcept>

#include "muster/engine/support/engine.h"
#include "muster/kernels/standard_ops.h"
#include "tests/support/status.h"

namespace muster::internal {
namespace {

using testing::Must;

Node Constant(std::string name, Tensor value) {
  return {.name = std::move(name), .op = "Const", .attrs = {{"value", std::move(value)}}};
}

Node Call(std::string name, std::string function, std::vector<std::string> inputs) {
  return {std::move(name),
          "PartitionedCall",
          std::move(inputs),
          {{"f", FunctionName{std::move(function)}}}};
}

absl::StatusOr<Tensor> Run(Engine& engine, const Graph& graph, Tensor x,
                           const CancelToken& cancel = {}) {
  MUSTER_ASSIGN_OR_RETURN(const auto plan, engine.Compile(graph, {{"x"}, {"y"}}));
  RunContext run(engine, cancel, {});
  MUSTER_RETURN_IF_ERROR(plan->Run(run, {&x, 1}, {&x, 1}));
  return x;
}

TEST_CASE("A plan holds only the work that is left after inlining, pruning and folding") {
  Engine engine({.ops = StandardOps()});
  const GraphFunction twice{.name = "twice",
                            .parameters = {{"a"}},
                            .results = {{.name = "r", .source = "sum:z:0"}},
                            .nodes = {{"sum", "AddV2", {"a", "a"}}, {"unread", "NoSuchOp", {"a"}}}};
  const Graph graph({Constant("two", Tensor::Scalar(2)),
                     Call("four", "twice", {"two"}),
                     {"same", "Identity", {"x", "^four"}},
                     {"p", "LeftShift", {"same", "four"}},
                     {"q", "LeftShift", {"x", "four:0"}},
                     {"y", "BitwiseXor", {"p", "q"}}},
                    {twice});
  CHECK(Must(engine.Compile(graph, {{"x"}, {"y"}}))->Ops() ==
        std::vector<std::string>{"LeftShift", "BitwiseXor"});
  CHECK(Must(engine.Compile(graph, {{"x"}, {"p"}}))->Ops() ==
        std::vector<std::string>{"LeftShift"});
}

TEST_CASE("A sole owner's buffer becomes the result, and a shared one is left alone") {
  Engine engine({.ops = StandardOps()});
  const Graph graph({{"a", "Neg", {"x"}}, {"y", "Square", {"a"}}});
  Tensor x = Tensor::Vector<double>({1, 2, 3, 4});
  CHECK(Must(Run(engine, graph, x)) == Tensor::Vector<double>({1, 4, 9, 16}));
  CHECK(x == Tensor::Vector<double>({1, 2, 3, 4}));
  const std::byte* const buffer = x.bytes();
  const Tensor y = Must(Run(engine, graph, std::move(x)));
  CHECK(y.bytes() == buffer);
}

TEST_CASE("Shape arithmetic runs once for each shape, and any other shape gets its own answer") {
  auto ops = std::make_shared<OpTable>(*StandardOps());
  int runs = 0;
  ops->Add("Counted", "x -> y", [&runs](KernelContext& context) {
    ++runs;
    context.SetOutput(0, context.input(0));
    return absl::OkStatus();
  });
  Engine engine({.ops = ops});
  // The shape of `distinct` follows from the values of x, and `scale` is live while it is checked.
  const Graph graph({{"size", "Size", {"x"}},
                     {"scale", "Counted", {"size"}},
                     {"distinct", "Unique", {"x"}},
                     {"count", "Size", {"distinct"}},
                     {"y", "Pack", {"scale", "count"}, {{"N", int64_t{2}}}}});
  const auto run = [&](const std::vector<int32_t>& x) {
    return Must(Run(engine, graph, Tensor::Vector<int32_t>(x)));
  };
  for (int i = 0; i < 3; ++i) {
    CHECK(run({1, 2, 3}) == Tensor::Vector({3, 3}));
    CHECK(run({7, 7, 3}) == Tensor::Vector({3, 2}));
    CHECK(run({5, 5}) == Tensor::Vector({2, 1}));
  }
  CHECK(runs == 2);
  for (int32_t size = 0; size < 40; ++size) {
    const int32_t length = size % 20;
    CHECK(run(std::vector(length, 4)) == Tensor::Vector({length, length > 0 ? 1 : 0}));
  }
}

TEST_CASE("A leaf that only selects gives the right part, with names, and checks its argument") {
  Engine engine({.ops = StandardOps()});
  const auto tensor = [](std::string name) {
    return Binding{Binding::Kind::kTensor, std::move(name)};
  };
  const Binding parameter{.elements = {{.elements = {tensor("a:0"), tensor("b:0")}},
                                       {.elements = {tensor("c:0"), tensor("d:0")}}}};
  const Graph graph({{"a", "Placeholder"},
                     {"b", "Placeholder"},
                     {"c", "Placeholder"},
                     {"d", "Placeholder"},
                     {"first", "Identity", {"c"}},
                     {"second", "Identity", {"d"}}});
  const Type type =
      Must(Type::Parse("(<<x=int32,y=int32>,<x=int32,y=int32>> -> <x=int32,y=int32>)"));
  const auto call = [&](const std::string& x, const std::string& y, const Value& second) {
    const Binding result{.elements = {tensor(x), tensor(y)}};
    return engine.Call(Computation(Computation::Leaf{graph, parameter, result}, type),
                       Value::Tuple({Value::Tuple({1, 2}), second}), {}, {});
  };
  const auto named = [](Value x, Value y) {
    return Value::Tuple({std::move(x), std::move(y)}, {"x", "y"});
  };
  CHECK(Must(call("first:0", "second:0", named(3, 4))) == named(3, 4));
  CHECK(Must(call("first:0", "second:0", Value::Tuple({3, 4}))) == named(3, 4));
  CHECK(Must(call("second:0", "first:0", named(3, 4))) == named(4, 3));
  CHECK(Must(call("first:0", "first:0", named(3, 4))) == named(3, 3));
  CHECK_ERROR(call("first:0", "second:0", named(3, 0.5F)), kInvalidArgument, "float32");
}

TEST_CASE("A bad graph is refused at load, with its cause") {
  Engine engine({.ops = StandardOps()});
  const auto load = [&](std::vector<Node> nodes, std::vector<GraphFunction> functions = {}) {
    return engine.Compile(Graph(std::move(nodes), std::move(functions)), {{"x"}, {"y"}}).status();
  };
  const GraphFunction inner{
      .name = "f", .results = {{.source = "n"}}, .nodes = {{"n", "EagerPyFunc"}}};
  CHECK_ERROR(
      load({{"a", "Frobnicate", {"x"}}, Call("b", "f", {}), {"y", "AddV2", {"a", "b"}}}, {inner}),
      kUnimplemented, "'EagerPyFunc', 'Frobnicate'", "py_function");
  CHECK_ERROR(load({{"y", "_MusterLoop", {"x"}}}), kUnimplemented, "_MusterLoop");
  CHECK_ERROR(load({{"y", "Neg", {"z"}}}), kInvalidArgument, "no node 'z'");
  CHECK_ERROR(load({{"y", "Neg", {"x", "x"}}}), kInvalidArgument, "expected 1 inputs",
              "Neg node 'y'");
  CHECK_ERROR(load({{"a", "Neg", {"x"}}, {"y", "Neg", {"a:1"}}}), kInvalidArgument, "no output 1");
  CHECK_ERROR(load({{"a", "Neg", {"y"}}, {"y", "Neg", {"a"}}}), kInvalidArgument, "cycle");
  CHECK_ERROR(load({{"y", "Neg", {"x"}}, {"y", "Neg", {"x"}}}), kInvalidArgument, "two nodes");
  CHECK_ERROR(load({{"y", "Cast", {"x"}}}), kInvalidArgument, "'DstT' is missing");
  CHECK_ERROR(load({{"y", "Exit", {"x"}}}), kInvalidArgument, "loop frames");
  const GraphFunction recursive{
      .name = "f", .results = {{.source = "n"}}, .nodes = {Call("n", "f", {})}};
  CHECK_ERROR(load({Call("y", "f", {})}, {recursive}), kInvalidArgument, "call itself");
}

TEST_CASE("A failure at run time names its node, and an exception is a failure") {
  auto ops = std::make_shared<OpTable>(*StandardOps());
  ops->Add("Throw", "x -> y",
           [](KernelContext&) -> absl::Status { throw std::runtime_error("oh"); });
  ops->Add("Forget", "x -> y", [](KernelContext&) { return absl::OkStatus(); });
  Engine engine({.ops = ops});
  const Tensor zero = Tensor::Scalar(0);
  CHECK_ERROR(Run(engine, Graph({{"y", "FloorDiv", {"x", "x"}}}), zero), kInvalidArgument,
              "FloorDiv node 'y'");
  CHECK_ERROR(Run(engine, Graph({{"y", "Throw", {"x"}}}), zero), kInternal, "oh", "Throw node 'y'");
  CHECK_ERROR(Run(engine, Graph({{"y", "Forget", {"x"}}}), zero), kInternal, "unset");
}

TEST_CASE("A lowered loop counts, and stops when it is cancelled") {
  Engine engine({.ops = StandardOps()});
  const Graph graph({{"enter", "Enter", {"x"}, {{"frame_name", "loop"}}},
                     {"i", "Merge", {"enter", "next"}},
                     {"limit", "Const", {"^i"}, {{"value", Tensor::Scalar<int64_t>(10)}}},
                     {"more", "NotEqual", {"i", "limit"}},
                     {"cond", "LoopCond", {"more"}},
                     {"switch", "Switch", {"i", "cond"}},
                     {"body", "Identity", {"switch:1"}},
                     {"one", "Const", {"^body"}, {{"value", Tensor::Scalar<int64_t>(1)}}},
                     {"sum", "AddV2", {"body", "one"}},
                     {"next", "NextIteration", {"sum"}},
                     {"y", "Exit", {"switch:0"}}});
  CHECK(Must(Run(engine, graph, Tensor::Scalar<int64_t>(3))) == Tensor::Scalar<int64_t>(10));
  CHECK_ERROR(
      Run(engine, graph, Tensor::Scalar<int64_t>(11), CancelToken::After(absl::Milliseconds(20))),
      kDeadlineExceeded, "deadline");
}

TEST_CASE("A long chain loads without recursion") {
  Engine engine({.ops = StandardOps()});
  constexpr int kLength = 50'000;
  std::vector<Node> nodes = {{"y", "Identity", {"n0"}}};
  for (int i = 0; i < kLength; ++i) {
    nodes.push_back({Concat("n", i), "Neg", {i + 1 < kLength ? Concat("n", i + 1) : "x"}});
  }
  CHECK(Must(Run(engine, Graph(nodes), Tensor::Scalar(7))) == Tensor::Scalar(7));
}

TEST_CASE("Plans are cached by content, within a bound") {
  const auto graph = [](int n) { return Graph({Constant("y", Tensor::Scalar(n))}); };
  const GraphCut cut{.fetches = {"y"}};
  for (const size_t bytes : {size_t{1} << 20, size_t{1}}) {
    Engine engine({.ops = StandardOps(), .plan_cache_bytes = bytes});
    const auto first = Must(engine.Compile(graph(1), cut));
    CHECK(Must(engine.Compile(graph(2), cut)) != first);
    CHECK((Must(engine.Compile(graph(1), cut)) == first) == (bytes > 1));
  }
}

}  // namespace
}  // namespace muster::internal
