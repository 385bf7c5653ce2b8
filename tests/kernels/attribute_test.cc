// Attributes that TensorFlow 2.14, and so the oracle, does not have.

#include <memory>
#include <string>
#include <vector>

#include "muster/engine/support/engine.h"
#include "muster/kernels/standard_ops.h"
#include "tests/kernels/graph_script.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

Tensor Matrix(int64_t rows, std::initializer_list<int> values) {
  return Must(Tensor::Vector(values).Reshaped({rows, std::ssize(values) / rows}));
}

absl::StatusOr<Tensor> RunOp(const std::string& op, const std::vector<Tensor>& inputs,
                             Attrs attrs) {
  GraphScript script;
  const std::string node = script.Add(op, inputs, std::move(attrs));
  MUSTER_ASSIGN_OR_RETURN(std::vector<Tensor> results, script.Run({node}));
  return std::move(results[0]);
}

TEST_CASE("bad_indices_policy says whether an index out of range is ignored", "[attributes]") {
  const Tensor target = Matrix(2, {1, 2, 3, 4});
  const Tensor indices = Matrix(3, {2, 1, -1});
  const Tensor updates = Matrix(3, {7, 7, 9, 0, 8, 8});
  // The answers are those of TensorFlow 2.20.
  const auto [op, inputs, expected] = GENERATE_REF(table<std::string, std::vector<Tensor>, Tensor>({
      {"GatherNd", {target, indices}, Matrix(3, {0, 0, 3, 4, 0, 0})},
      {"ScatterNd", {indices, updates, Tensor::Vector({2, 2})}, Matrix(2, {0, 0, 9, 0})},
      {"TensorScatterUpdate", {target, indices, updates}, Matrix(2, {1, 2, 9, 0})},
      {"TensorScatterAdd", {target, indices, updates}, Matrix(2, {1, 2, 12, 4})},
      {"TensorScatterMax", {target, indices, updates}, Matrix(2, {1, 2, 9, 4})},
      {"TensorScatterSub", {target, Matrix(3, {2, 2, 2}), updates}, target},
  }));
  CAPTURE(op);
  CHECK(Must(RunOp(op, inputs, {{"bad_indices_policy", "IGNORE"}})) == expected);
  for (const char* const policy : {"", "DEFAULT", "ERROR"}) {
    CHECK_ERROR(RunOp(op, inputs, {{"bad_indices_policy", policy}}), kInvalidArgument,
                "out of range");
  }
  CHECK_ERROR(RunOp(op, inputs, {{"bad_indices_policy", "CLIP"}}), kInvalidArgument, "'CLIP'");
}

TEST_CASE("a variable's scatter and gather can ignore bad indices", "[attributes]") {
  const Attrs ignoring = {{"bad_indices_policy", "IGNORE"}};
  GraphScript script;
  const std::string variable = script.Add("VarHandleOp", {});
  script.AddOn(variable, "AssignVariableOp", {Tensor::Vector({1, 2})});
  script.AddOn(variable, "ResourceScatterNdAdd", {Matrix(2, {5, 1}), Tensor::Vector({10, 20})},
               ignoring);
  const std::string read =
      script.AddOn(variable, "ResourceGatherNd", {Matrix(3, {0, 1, 2})}, ignoring);
  CHECK(Must(script.Run({read}))[0] == Tensor::Vector({1, 22, 0}));
}

TEST_CASE("an unknown attribute is refused, unless it cannot change the result", "[attributes]") {
  const Tensor two = Matrix(1, {2});
  CHECK_ERROR(RunOp("MatMul", {two, two}, {{"saturate", true}}), kUnimplemented, "'saturate'",
              "MatMul");
  CHECK_ERROR(RunOp("Identity", {two}, {{"axis", 0}}), kUnimplemented, "'axis'");
  CHECK_ERROR(RunOp("Gather", {two, two}, {{"bad_indices_policy", "IGNORE"}}), kUnimplemented);
  CHECK(Must(RunOp("MatMul", {two, two}, {{"grad_a", true}, {"_note", 1}})) == Matrix(1, {4}));
}

TEST_CASE("an op of the user's own may have any attribute", "[attributes]") {
  const std::string op = GENERATE("Abs", "Mine");
  auto ops = std::make_shared<OpTable>(*StandardOps());
  ops->Add(op, "-> y", [](NodeInfo& node) -> absl::StatusOr<Kernel> {
    return [answer = node.Get<int>("answer")](KernelContext& context) {
      context.SetOutput(0, Tensor::Scalar(answer));
      return absl::OkStatus();
    };
  });
  internal::Engine engine({.ops = ops});
  const Computation leaf(
      Computation::Leaf{.graph = Graph({{"y", op, {}, {{"answer", 42}}}}),
                        .result = {.kind = Binding::Kind::kTensor, .tensor = "y"}});
  CHECK(Must(engine.Call(leaf, std::nullopt, RandomKey::FromSeed(1), {})).tensor() ==
        Tensor::Scalar(42));
}

// tests/oracle/list_attrs.py must be run for each new op.
TEST_CASE("every standard op refuses an unknown attribute", "[attributes]") {
  std::vector<std::string> lenient;
  for (const std::string& op : StandardOps()->Names()) {
    if (!absl::IsUnimplemented(RunOp(op, {}, {{"unheard_of", 1}}).status())) lenient.push_back(op);
  }
  CHECK(Join(lenient, " ") == "");
}

TEST_CASE("printing to a file is refused", "[attributes]") {
  GraphScript script;
  script.Add("PrintV2", {Tensor::Scalar<std::string>("text")},
             {{"output_stream", "file:///out.txt"}});
  CHECK_ERROR(script.Run(), kUnimplemented, "may not write files", "file:///out.txt");
}

}  // namespace
}  // namespace muster::testing
