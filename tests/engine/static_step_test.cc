#include "muster/engine/support/static_step.h"

#include <algorithm>

#include "muster/engine/internal/compiler.h"
#include "muster/engine/support/variable.h"
#include "muster/kernels/standard_ops.h"
#include "tests/support/status.h"

namespace muster::internal {
namespace {

using testing::Must;

Node Constant(std::string name, Tensor value) {
  return {.name = std::move(name), .op = "Const", .attrs = {{"value", std::move(value)}}};
}

Tensor NewVariable(Tensor value) {
  const auto variable = std::make_shared<Variable>();
  variable->value = std::move(value);
  return Tensor::Resource(variable);
}

Graph Library(std::vector<GraphFunction> functions) { return Graph({}, std::move(functions)); }

// Runs the plan of the function "f", as a reduction over a dataset would.
std::vector<Tensor> RunPlan(Engine& engine, const Graph& graph, std::vector<Tensor> arguments,
                            const RandomKey& key = {}) {
  const auto plan = Must(Compiler(engine, graph).CompileFunction("f"));
  std::vector<Tensor> results(plan->num_results());
  const CancelToken never;
  RunContext run(engine, never, key);
  REQUIRE(plan->Run(run, arguments, results).ok());
  return results;
}

absl::StatusOr<std::vector<Tensor>> RunStep(Engine& engine, const StaticStep& step,
                                            const std::vector<Tensor>& values,
                                            const RandomKey& key = {}) {
  const CancelToken never;
  RunContext run(engine, never, key);
  return step.Run(run, values);
}

// Without arguments and constants.
std::vector<std::string> OpsOf(const StaticStep& step) {
  std::vector<std::string> ops;
  for (const StaticNode& node : step.nodes) {
    if (node.kernel) ops.push_back(node.op);
  }
  return ops;
}

// Small whole numbers, so that a fused product rounds as a plain one does.
Tensor Batch(int64_t rows, int offset) {
  std::vector<float> values(rows * 2);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>((i + offset) % 5);
  return Must(Tensor::Vector<float>(values).Reshaped({rows, 2}));
}

// A step of gradient descent on the sum of squares of x * w. It counts the examples that it sees.
GraphFunction Descent() {
  return {.name = "f",
          .parameters = {{"w"}, {"seen"}, {"x"}},
          .results = {{.name = "flat", .source = "flat"}},
          .nodes = {{"before", "ReadVariableOp", {"w"}},
                    {"y", "MatMul", {"x", "before"}},
                    {"gradient", "MatMul", {"x", "y"}, {{"transpose_a", true}}},
                    Constant("rate", Tensor::Scalar(0.5F)),
                    {"update", "ResourceApplyGradientDescent", {"w", "rate", "gradient"}},
                    {"after", "ReadVariableOp", {"w", "^update"}},
                    {"z", "MatMul", {"x", "after"}},
                    {"rows", "Size", {"z"}},
                    {"count", "AssignAddVariableOp", {"seen", "rows"}},
                    {"shape", "Pack", {"rows"}, {{"N", int64_t{1}}}},
                    {"flat", "Reshape", {"z", "shape"}}},
          .effects = {"count"}};
}

std::vector<Tensor> DescentArguments(int64_t rows, int offset) {
  return {NewVariable(Must(Tensor::Vector<float>({1, -2}).Reshaped({2, 1}))),
          NewVariable(Tensor::Scalar(10)), Batch(rows, offset)};
}

TEST_CASE("A static step gives the plan's results and variables, for every size of batch") {
  Engine engine({.ops = StandardOps()});
  const Graph graph = Library({Descent()});
  StaticSteps steps(engine, graph, "f");
  std::vector<std::shared_ptr<const StaticStep>> recorded;
  for (int rows = 1; rows <= 64; ++rows) {
    const std::vector<Tensor> watched = DescentArguments(rows, 0);
    recorded.push_back(Must(steps.For(watched, {})));
    CHECK(Must(ValuesOf(watched)) == Must(ValuesOf(DescentArguments(rows, 0))));
  }
  for (int rows = 1; rows <= 64; ++rows) {
    const std::vector<Tensor> arguments = DescentArguments(rows, 3);
    const auto step = Must(steps.For(arguments, {}));
    CHECK(step == recorded[rows - 1]);
    const std::vector<Tensor> actual = Must(RunStep(engine, *step, Must(ValuesOf(arguments))));
    std::vector<Tensor> expected = RunPlan(engine, graph, arguments);
    expected.push_back(arguments[0].object<Variable>()->value);
    expected.push_back(Tensor::Scalar(10 + rows));
    CHECK(actual == expected);
  }
}

TEST_CASE("A static step is typed, and has no shape arithmetic, handles or fusions") {
  Engine engine({.ops = StandardOps()});
  StaticSteps steps(engine, Library({Descent()}), "f");
  const auto step = Must(steps.For(DescentArguments(3, 0), {}));
  std::vector<std::string> ops = OpsOf(*step);
  std::ranges::sort(ops);
  CHECK(ops == std::vector<std::string>{"AddV2", "MatMul", "MatMul", "MatMul", "Reshape",
                                        "ResourceApplyGradientDescent"});
  CHECK(step->variables == std::vector{0, 1});
  std::vector<TensorSpec> results;
  for (const Port& port : step->results)
    results.push_back(step->nodes[port.node].outputs[port.output]);
  CHECK(results == std::vector<TensorSpec>{
                       {DType::kFloat32, {3}}, {DType::kFloat32, {2, 1}}, {DType::kInt32, {}}});
  CHECK_ERROR(RunStep(engine, *step, Must(ValuesOf(DescentArguments(4, 0)))), kInvalidArgument,
              "other dtypes or shapes");
}

TEST_CASE("A static step follows the branch that shapes choose, and draws as the plan does") {
  Engine engine({.ops = StandardOps()});
  const GraphFunction draw{
      .name = "draw",
      .parameters = {{"x"}},
      .results = {{.name = "r", .source = "noise"}},
      .nodes = {{"shape", "Shape", {"x"}},
                {"noise", "RandomUniform", {"shape"}, {{"dtype", DType::kFloat32}}}}};
  const GraphFunction negate{.name = "negate",
                             .parameters = {{"x"}},
                             .results = {{.name = "r", .source = "y"}},
                             .nodes = {{"y", "Neg", {"x"}}}};
  const GraphFunction body{.name = "f",
                           .parameters = {{"x"}},
                           .results = {{.name = "r", .source = "merge"}},
                           .nodes = {{"size", "Size", {"x"}},
                                     Constant("two", Tensor::Scalar(2)),
                                     {"large", "Greater", {"size", "two"}},
                                     {"chosen",
                                      "If",
                                      {"large", "x"},
                                      {{"then_branch", FunctionName{"draw"}},
                                       {"else_branch", FunctionName{"negate"}},
                                       {"Tout", std::vector<Attr>{DType::kFloat32}}}},
                                     {"switch", "Switch", {"chosen", "large"}},
                                     {"if_small", "Square", {"switch:output_false:0"}},
                                     {"if_large", "Floor", {"switch:output_true:0"}},
                                     {"sum", "AddV2", {"if_large", "chosen"}},
                                     {"merge", "Merge", {"if_small", "sum"}}}};
  const Graph graph = Library({body, draw, negate});
  StaticSteps steps(engine, graph, "f");
  const std::vector<Tensor> small = {Batch(1, 2)};
  const std::vector<Tensor> large = {Batch(2, 2)};
  CHECK(OpsOf(*Must(steps.For(small, {}))) == std::vector<std::string>{"Neg", "Square"});
  CHECK(Must(RunStep(engine, *Must(steps.For(small, {})), small)) == RunPlan(engine, graph, small));
  const auto step = Must(steps.For(large, {}));
  const RandomKey key = RandomKey::FromSeed(7);
  CHECK(Must(RunStep(engine, *step, large, key)) == RunPlan(engine, graph, large, key));
  CHECK(Must(RunStep(engine, *step, large, key)) !=
        Must(RunStep(engine, *step, large, key.Derive(1))));
}

TEST_CASE("A function has no static step if data decides a shape or a branch") {
  auto ops = std::make_shared<OpTable>(*StandardOps());
  ops->Add("Undeclared", "x -> y", [](KernelContext& context) {
    context.SetOutput(
        0, Tensor::Vector<int32_t>(std::vector(context.input(0).values<int32_t>()[0], 1)));
    return absl::OkStatus();
  });
  Engine engine({.ops = ops});
  const auto record = [&](std::vector<Node> nodes,
                          const std::vector<Tensor>& arguments = {Tensor::Vector({1})}) {
    const GraphFunction f{.name = "f",
                          .parameters = {{"x"}},
                          .results = {{.name = "r", .source = "y"}},
                          .nodes = std::move(nodes)};
    return StaticSteps(engine, Library({f}), "f").For(arguments, {});
  };
  CHECK_ERROR(record({{"y", "Unique", {"x"}}}), kUnimplemented, "Unique", "data decides");
  CHECK_ERROR(record({{"u", "Unique", {"x"}}, {"y", "Size", {"u"}}}), kUnimplemented, "Size node",
              "data decides");
  CHECK_ERROR(record({{"y", "Reshape", {"x", "x"}}}), kUnimplemented, "data decides");
  CHECK_ERROR(record({{"y", "Switch", {"x", "x"}}}, {Tensor::Scalar(false)}), kUnimplemented,
              "data chooses");
  CHECK_ERROR(record({Node{"y", "Timestamp"}}), kUnimplemented, "uses state");

  const auto step = Must(record({{"y", "Undeclared", {"x"}}}));
  CHECK_ERROR(RunStep(engine, *step, {Tensor::Vector({2})}), kFailedPrecondition,
              "shape_from_data");
}

// Adds a draw to x, n times.
Graph NoisyLoop() {
  const GraphFunction more{.name = "more",
                           .parameters = {{"i"}, {"n"}, {"x"}},
                           .results = {{.name = "r", .source = "less"}},
                           .nodes = {{"less", "Less", {"i", "n"}}}};
  const GraphFunction body{
      .name = "body",
      .parameters = {{"i"}, {"n"}, {"x"}},
      .results = {{.name = "a", .source = "next"},
                  {.name = "b", .source = "n"},
                  {.name = "c", .source = "sum"}},
      .nodes = {Constant("one", Tensor::Scalar(1)),
                {"next", "AddV2", {"i", "one"}},
                {"shape", "Shape", {"x"}},
                {"noise", "RandomUniform", {"shape"}, {{"dtype", DType::kFloat32}}},
                {"sum", "AddV2", {"x", "noise"}}}};
  const Attrs attrs = {{"cond", FunctionName{"more"}},
                       {"body", FunctionName{"body"}},
                       {"T", std::vector<Attr>{DType::kInt32, DType::kInt32, DType::kFloat32}}};
  const GraphFunction f{.name = "f",
                        .parameters = {{"first"}, {"counted"}, {"x"}},
                        .results = {{.name = "r", .source = "loop:output:2"}},
                        .nodes = {{"zero", "Rank", {"first"}},
                                  {"n", "Size", {"counted"}},
                                  {"loop", "While", {"zero", "n", "x"}, attrs}}};
  GraphFunction by_data = f;
  by_data.name = "by_data";
  by_data.nodes[2].inputs[0] = "first";
  return Library({f, by_data, more, body});
}

TEST_CASE("A static step unrolls a loop that shapes bound, and draws as the plan does") {
  Engine engine({.ops = StandardOps()});
  const Graph graph = NoisyLoop();
  const auto arguments = [](int64_t iterations) {
    return std::vector{Tensor::Scalar(0), Must(Tensor::Zeros(DType::kBool, {iterations})),
                       Batch(2, 0)};
  };
  StaticSteps steps(engine, graph, "f");
  const auto step = Must(steps.For(arguments(3), {}));
  CHECK(std::ranges::count(OpsOf(*step), "RandomUniform") == 3);
  const RandomKey key = RandomKey::FromSeed(7);
  CHECK(Must(RunStep(engine, *step, arguments(3), key)) ==
        RunPlan(engine, graph, arguments(3), key));
  CHECK_ERROR(steps.For(arguments(kMostUnrolledIterations + 1), {}), kUnimplemented, "While node",
              "more than 4096 iterations");
  CHECK_ERROR(StaticSteps(engine, graph, "by_data").For(arguments(3), {}), kUnimplemented,
              "data decides when the loop ends");
}

TEST_CASE("A static step has both branches of an If that data chooses, and only one can fail") {
  Engine engine({.ops = StandardOps()});
  const GraphFunction divide{.name = "divide",
                             .parameters = {{"total"}, {"x"}},
                             .results = {{.name = "r", .source = "quotient"}},
                             .nodes = {Constant("sixty", Tensor::Scalar(60)),
                                       {"quotient", "Div", {"sixty", "x"}},
                                       {"count", "AssignAddVariableOp", {"total", "x"}}},
                             .effects = {"count"}};
  const GraphFunction pass{
      .name = "pass", .parameters = {{"total"}, {"x"}}, .results = {{.name = "r", .source = "x"}}};
  const GraphFunction f{.name = "f",
                        .parameters = {{"chosen"}, {"total"}, {"x"}},
                        .results = {{.name = "r", .source = "if"}},
                        .nodes = {{"if",
                                   "If",
                                   {"chosen", "total", "x"},
                                   {{"then_branch", FunctionName{"divide"}},
                                    {"else_branch", FunctionName{"pass"}},
                                    {"Tout", std::vector<Attr>{DType::kInt32}}}}}};
  const auto step = Must(StaticSteps(engine, Library({f, divide, pass}), "f")
                             .For(std::vector{Tensor::Scalar(false), NewVariable(Tensor::Scalar(0)),
                                              Tensor::Scalar(1)},
                                  {}));
  const auto run = [&](bool chosen, int x) {
    return RunStep(engine, *step, {Tensor::Scalar(chosen), Tensor::Scalar(10), Tensor::Scalar(x)});
  };
  CHECK(Must(run(true, 5)) == std::vector{Tensor::Scalar(12), Tensor::Scalar(15)});
  CHECK(Must(run(false, 5)) == std::vector{Tensor::Scalar(5), Tensor::Scalar(10)});
  CHECK(Must(run(false, 0)) == std::vector{Tensor::Scalar(0), Tensor::Scalar(10)});
  CHECK_ERROR(run(true, 0), kInvalidArgument, "division by zero");
}

TEST_CASE("A static step merges the repeated rows of a sparse gradient as Unique does") {
  Engine engine({.ops = StandardOps()});
  const GraphFunction f{
      .name = "f",
      .parameters = {{"w"}, {"velocity"}, {"squares"}, {"indices"}, {"rows"}},
      .nodes =
          {{"unique", "Unique", {"indices"}},
           {"shape", "Shape", {"unique:y:0"}},
           Constant("zero", Tensor::Vector({0})),
           Constant("one", Tensor::Vector({1})),
           {"count", "StridedSlice", {"shape", "zero", "one", "one"}, {{"shrink_axis_mask", 1}}},
           {"totals", "UnsortedSegmentSum", {"rows", "unique:idx:0", "count"}},
           Constant("half", Tensor::Scalar(0.5F)),
           {"update",
            "ResourceSparseApplyMomentum",
            {"w", "velocity", "half", "totals", "unique:y:0", "half"}},
           {"square", "Square", {"totals"}},
           {"add", "ResourceScatterAdd", {"squares", "unique:y:0", "square"}}},
      .effects = {"update", "add"}};
  const auto arguments = [](std::initializer_list<int32_t> indices) {
    return std::vector{NewVariable(Batch(4, 0)), NewVariable(Batch(4, 1)), NewVariable(Batch(4, 2)),
                       Tensor::Vector(indices), Batch(5, 3)};
  };
  const Graph graph = Library({f});
  const auto step = Must(StaticSteps(engine, graph, "f").For(arguments({0, 0, 0, 0, 0}), {}));
  const std::vector<Tensor> given = arguments({3, 1, 3, 0, 1});
  const std::vector<Tensor> actual = Must(RunStep(engine, *step, Must(ValuesOf(given))));
  RunPlan(engine, graph, given);
  CHECK(actual == Must(ValuesOf(std::span(given).first(3))));
}

TEST_CASE("A static step keeps its assertions") {
  Engine engine({.ops = StandardOps()});
  const GraphFunction f{
      .name = "f",
      .parameters = {{"x"}},
      .results = {{.name = "r", .source = "y"}},
      .nodes = {{"check", "Assert", {"x", "x"}, {{"T", std::vector<Attr>{DType::kBool}}}},
                {"y", "Size", {"x", "^check"}}}};
  const auto step =
      Must(StaticSteps(engine, Library({f}), "f").For(std::vector{Tensor::Scalar(true)}, {}));
  CHECK(Must(RunStep(engine, *step, {Tensor::Scalar(true)})) == std::vector{Tensor::Scalar(1)});
  CHECK_ERROR(RunStep(engine, *step, {Tensor::Scalar(false)}), kInvalidArgument, "Assert node");
}

}  // namespace
}  // namespace muster::internal
