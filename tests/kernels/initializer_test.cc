// The order in which a leaf's variables and tables get their first values.

#include <algorithm>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "muster/engine/support/engine.h"
#include "muster/kernels/standard_ops.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

Node Constant(std::string name, Tensor value) {
  return {std::move(name), "Const", {}, {{"value", std::move(value)}}};
}

Node Handle(std::string name, const std::string& shared_name) {
  return {std::move(name), "VarHandleOp", {}, {{"shared_name", shared_name}}};
}

// Runs the node "init" and then gives the node "result", with the nodes in many orders.
void CheckInAnyOrder(std::vector<Node> nodes, int expected,
                     const std::vector<GraphFunction>& functions = {}) {
  internal::Engine engine({.ops = StandardOps()});
  std::mt19937 random(1);
  for (int order = 0; order < 40; ++order) {
    CAPTURE(order);
    std::ranges::shuffle(nodes, random);
    const Computation leaf(
        Computation::Leaf{.graph = Graph(nodes, functions),
                          .result = {.kind = Binding::Kind::kTensor, .tensor = "result"},
                          .initializer = "init"});
    const Value result = Must(engine.Call(leaf, std::nullopt, RandomKey::FromSeed(1), {}));
    CHECK(result.tensor() == Tensor::Scalar(expected));
  }
}

// The variable "a", which starts as 3; and "b", which starts as the node "start" and is the result.
std::vector<Node> TwoVariables(std::vector<Node> more, std::vector<std::string> initializers = {}) {
  initializers.insert(initializers.end(), {"^set_b", "^set_a"});
  more.insert(more.end(), {Handle("a", "a"),
                           Handle("b", "b"),
                           Constant("three", Tensor::Scalar(3)),
                           {"set_a", "AssignVariableOp", {"a", "three"}},
                           {"set_b", "AssignVariableOp", {"b", "start"}},
                           {"init", "NoOp", std::move(initializers)},
                           {"result", "ReadVariableOp", {"b"}}});
  return more;
}

TEST_CASE("a variable may start from another's value", "[initializer]") {
  SECTION("along a chain") {
    CheckInAnyOrder(TwoVariables({Handle("c", "c"),
                                  {"read_a", "ReadVariableOp", {"a"}},
                                  {"square", "Square", {"read_a"}},
                                  {"set_c", "AssignVariableOp", {"c", "square"}},
                                  {"start", "ReadVariableOp", {"c"}}},
                                 {"^set_c"}),
                    9);
  }
  SECTION("through another handle of the same name") {
    CheckInAnyOrder(TwoVariables({Handle("alias", "a"), {"start", "ReadVariableOp", {"alias"}}}),
                    3);
  }
  SECTION("in a function or a branch") {
    const GraphFunction read{.name = "read",
                             .parameters = {{"handle", DType::kResource}},
                             .results = {{"value", DType::kInt32, "node:value:0"}},
                             .nodes = {{"node", "ReadVariableOp", {"handle"}}},
                             .stateful = true};
    const FunctionName name = {"read"};
    const Attrs branches = {
        {"then_branch", name}, {"else_branch", name}, {"Tout", std::vector{DType::kInt32}}};
    CheckInAnyOrder(TwoVariables({{"start", "read", {"a"}}}), 3, {read});
    CheckInAnyOrder(TwoVariables({{"start", "If", {"three", "a"}, branches}}), 3, {read});
  }
  SECTION("on a lowered branch") {
    CheckInAnyOrder(TwoVariables({Constant("yes", Tensor::Scalar(true)),
                                  {"switch", "Switch", {"a", "yes"}},
                                  {"read_a", "ReadVariableOp", {"switch:1"}},
                                  {"start", "Merge", {"read_a"}}}),
                    3);
  }
  SECTION("after assigning to it") {
    CheckInAnyOrder(TwoVariables({Constant("five", Tensor::Scalar(5)),
                                  {"change", "AssignVariableOp", {"a", "five"}},
                                  {"start", "ReadVariableOp", {"a", "^change"}}}),
                    5);
  }
  SECTION("though it asks whether it is initialised itself") {
    CheckInAnyOrder(TwoVariables({{"asked", "VarIsInitializedOp", {"b"}},
                                  {"start", "ReadVariableOp", {"a", "^asked"}}}),
                    3);
  }
  SECTION("if that is a reference variable") {
    CheckInAnyOrder(TwoVariables({{"old", "VariableV2"},
                                  {"set_old", "Assign", {"old", "three"}},
                                  {"start", "Identity", {"old"}}},
                                 {"^set_old"}),
                    3);
  }
}

// Whether a call computes the first value of "a", which is 3, and what it gives as "result".
absl::StatusOr<std::pair<bool, int>> RunAfterFirstValue(std::vector<Node> nodes,
                                                        std::vector<GraphFunction> functions = {}) {
  bool computed = false;
  auto ops = std::make_shared<OpTable>(*StandardOps());
  ops->Add("FirstValue", "-> value", Kernel([&computed](KernelContext& context) {
             computed = true;
             context.SetOutput(0, Tensor::Scalar(3));
             return absl::OkStatus();
           }),
           OpEffect::kRandom);
  nodes.insert(nodes.end(),
               {{"a", "VarHandleOp", {}, {{"shared_name", "a"}, {"shape", PartialShape(Shape{})}}},
                Handle("alias", "a"),
                {"first", "FirstValue"},
                {"init", "AssignVariableOp", {"a", "first"}},
                Constant("five", Tensor::Scalar(5)),
                Constant("no", Tensor::Scalar(false))});
  const Computation leaf(
      Computation::Leaf{.graph = Graph(std::move(nodes), std::move(functions)),
                        .result = {.kind = Binding::Kind::kTensor, .tensor = "result"},
                        .initializer = "init"});
  internal::Engine engine({.ops = ops});
  MUSTER_ASSIGN_OR_RETURN(const Value result,
                          engine.Call(leaf, std::nullopt, RandomKey::FromSeed(1), {}));
  return std::pair(computed, result.tensor().scalar<int32_t>());
}

TEST_CASE("a first value is computed only if something can read it", "[initializer]") {
  const Node set = {"set", "AssignVariableOp", {"passed", "five"}};
  const Node passed = {"passed", "Identity", {"a"}};
  const Node after = {"after", "ReadVariableOp", {"alias", "^set"}};
  SECTION("not if it is overwritten first") {
    CHECK(Must(RunAfterFirstValue({passed, set, after, {"result", "Identity", {"after"}}})) ==
          std::pair(false, 5));
  }
  SECTION("nor for a check of its shape, which is still made") {
    const auto assign = [&](const Tensor& value) {
      return RunAfterFirstValue(
          {Constant("value", value),
           {"set", "AssignVariableOp", {"a", "value"}, {{"validate_shape", true}}},
           after,
           {"result", "Identity", {"after"}}});
    };
    CHECK(Must(assign(Tensor::Scalar(7))) == std::pair(false, 7));
    CHECK_ERROR(assign(Tensor::Vector<int32_t>({7, 8})), kInvalidArgument, "shape");
  }
  SECTION("if another handle reads it before") {
    CHECK(Must(RunAfterFirstValue({{"before", "ReadVariableOp", {"alias"}},
                                   {"passed", "Identity", {"a", "^before"}},
                                   set,
                                   after,
                                   {"result", "AddV2", {"before", "after"}}})) ==
          std::pair(true, 8));
  }
  SECTION("if it is added to") {
    CHECK(Must(RunAfterFirstValue({{"set", "AssignAddVariableOp", {"a", "five"}},
                                   after,
                                   {"result", "Identity", {"after"}}})) == std::pair(true, 8));
  }
  SECTION("if it is overwritten on one branch only") {
    CHECK(Must(RunAfterFirstValue({passed,
                                   {"switch", "Switch", {"five", "no"}},
                                   {"set", "AssignVariableOp", {"passed", "switch:1"}},
                                   {"done", "Identity", {"five", "^set"}},
                                   {"merge", "Merge", {"switch:0", "done"}},
                                   {"result", "ReadVariableOp", {"a", "^merge"}}})) ==
          std::pair(true, 3));
  }
  SECTION("if a function finds it by its name") {
    const GraphFunction read{
        .name = "read",
        .results = {{"value", DType::kInt32, "node:value:0"}},
        .nodes = {Handle("handle", "a"), {"node", "ReadVariableOp", {"handle:resource:0"}}},
        .stateful = true};
    const FunctionName name = {"read"};
    const Attrs branches = {
        {"then_branch", name}, {"else_branch", name}, {"Tout", std::vector{DType::kInt32}}};
    CHECK(Must(RunAfterFirstValue({{"result", "If", {"no"}, branches}}, {read})) ==
          std::pair(true, 3));
  }
}

TEST_CASE("a table may start from a variable, and a variable from a table", "[initializer]") {
  const Attrs dtypes = {{"key_dtype", DType::kInt32}, {"value_dtype", DType::kInt32}};
  CheckInAnyOrder(TwoVariables({{"table", "HashTableV2", {}, dtypes},
                                Constant("zero", Tensor::Scalar(0)),
                                {"read_a", "ReadVariableOp", {"a"}},
                                {"entries", "ExpandDims", {"read_a", "zero"}},
                                {"fill", "LookupTableImportV2", {"table", "entries", "entries"}},
                                {"start", "LookupTableFindV2", {"table", "three", "zero"}}},
                               {"^fill"}),
                  3);
}

}  // namespace
}  // namespace muster::testing
