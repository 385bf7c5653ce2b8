// Runs every case that TensorFlow computed. `kernels_test '[oracle]' -c FAMILY` runs one family.

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "muster/engine/support/engine.h"
#include "muster/kernels/standard_ops.h"
#include "tests/kernels/golden.h"
#include "tests/kernels/op_coverage.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

enum class Feeding : uint8_t { kShared, kOwned, kConstant };

GoldenCase WithConstantInputs(GoldenCase golden) {
  std::vector<Node> nodes = golden.graph.nodes();
  for (size_t i = 0; i < golden.feeds.size(); ++i) {
    Node& node = *std::ranges::find(nodes, golden.feeds[i], &Node::name);
    node.op = "Const";
    node.attrs = {{"dtype", golden.inputs[i].dtype()}, {"value", golden.inputs[i]}};
  }
  golden.graph = Graph(std::move(nodes), golden.graph.functions(), golden.graph.producer());
  golden.feeds.clear();
  return golden;
}

absl::StatusOr<std::vector<Tensor>> Run(internal::Engine& engine, const GoldenCase& golden,
                                        Feeding feeding) {
  if (feeding == Feeding::kConstant) return WithConstantInputs(golden).Run(engine, {});
  return golden.Run(engine, feeding == Feeding::kOwned ? DeepCopies(golden.inputs) : golden.inputs);
}

// An op that is missing, or one that throws, is not the refusal that a case asks for.
bool IsRefusal(const absl::Status& status, const GoldenCase& golden) {
  if (absl::IsUnimplemented(status)) {
    return golden.op.empty() ? golden.error == "UnimplementedError"
                             : StandardOps()->Find(golden.op) != nullptr;
  }
  return !status.ok() && !absl::IsInternal(status) && !absl::IsUnknown(status);
}

std::optional<std::string> FindFault(internal::Engine& engine, const GoldenCase& golden,
                                     Feeding feeding) {
  const std::vector<Tensor> originals = DeepCopies(golden.inputs);
  const absl::StatusOr<std::vector<Tensor>> results = Run(engine, golden, feeding);
  if (golden.inputs != originals) return "an input was overwritten";
  if (!golden.error.empty()) {
    if (IsRefusal(results.status(), golden)) return std::nullopt;
    return Concat("TensorFlow gives ", golden.error, ", but this gives ", results.status());
  }
  if (!results.ok()) return results.status().ToString();
  return golden.Mismatch(*results);
}

// Empty if the case passes however it is fed.
std::string Faults(internal::Engine& engine, const GoldenCase& golden) {
  for (const auto& [feeding, name] :
       {std::pair(Feeding::kShared, "shared"), std::pair(Feeding::kOwned, "owned"),
        std::pair(Feeding::kConstant, "constant")}) {
    if (const auto fault = FindFault(engine, golden, feeding)) {
      return Concat(golden.Describe(), "\nwith ", name, " inputs: ", *fault);
    }
  }
  return "";
}

TEST_CASE("kernels give TensorFlow's answers", "[oracle]") {
  for (const std::string& family : GoldenFamilies()) {
    DYNAMIC_SECTION(family) {
      internal::Engine engine(GoldenEngineOptions());
      for (const GoldenCase& golden : ReadGoldenCases(family)) {
        const std::string faults = Faults(engine, golden);
        if (faults.empty()) {
          SUCCEED(golden.name);
        } else {
          FAIL_CHECK(faults);
        }
      }
    }
  }
}

TEST_CASE("every op runs in a case that gives TensorFlow's answer", "[coverage]") {
  OpCoverage coverage;
  for (const std::string& family : GoldenFamilies()) {
    for (const GoldenCase& golden : ReadGoldenCases(family)) coverage.Add(golden);
  }
  // These only mark a graph's arguments and results, and are no part of a plan.
  const std::set<std::string> markers = {"Placeholder", "_Arg", "_Retval"};
  std::vector<std::string> missing;
  for (const std::string& op : StandardOps()->Names()) {
    if (op.starts_with("Torch")) continue;  // tests/torch/ops compares these with PyTorch.
    if (!markers.contains(op) && !coverage.Covers(op)) missing.push_back(op);
  }
  CHECK(Join(missing, " ") == "");
}

TEST_CASE("an op that a graph only names is not covered", "[coverage]") {
  const auto node = [](std::string name, std::string op, std::vector<std::string> inputs) {
    return Node{.name = std::move(name), .op = std::move(op), .inputs = std::move(inputs)};
  };
  GoldenCase golden{
      .graph =
          Graph({node("x", "Placeholder", {}), node("condition", "Placeholder", {}),
                 node("unneeded", "Sin", {"x"}), node("unneeded_identity", "Snapshot", {"x"}),
                 node("switch", "Switch", {"x", "condition"}), node("untaken", "Cos", {"switch:0"}),
                 node("taken", "Neg", {"switch:1"}), node("merge", "Merge", {"untaken", "taken"}),
                 node("y", "StopGradient", {"merge"})}),
      .feeds = {"x", "condition"},
      .inputs = {Tensor::Scalar(2.0F), Tensor::Scalar(true)},
      .fetches = {"y"},
      .expected = {Tensor::Scalar(5.0F)},
      .compare = "exact"};
  OpCoverage coverage;
  coverage.Add(golden);
  CHECK_FALSE(coverage.Covers("Neg"));  // It ran, but the answer was not the expected one.
  CHECK_FALSE(coverage.Covers("StopGradient"));

  golden.expected = {Tensor::Scalar(-2.0F)};
  coverage.Add(golden);
  CHECK(coverage.Covers("Neg"));
  CHECK(coverage.Covers("StopGradient"));
  CHECK_FALSE(coverage.Covers("Sin"));
  CHECK_FALSE(coverage.Covers("Snapshot"));
  CHECK_FALSE(coverage.Covers("Cos"));
}

TEST_CASE("the comparison of results tells wrong ones from right ones", "[oracle]") {
  const auto floats = [](float value) { return Tensor::Vector<float>({1, value}); };
  const GoldenCase exact{.compare = "exact"};
  const GoldenCase close{.compare = "close", .tolerance = 1};
  const GoldenCase shape{.compare = "shape"};
  CHECK(exact.Mismatch(floats(2), floats(3)) == "element 1 is 2 instead of 3");
  CHECK(exact.Mismatch(floats(0), floats(-0.0F)));
  CHECK_FALSE(exact.Mismatch(floats(NAN), floats(-NAN)));
  CHECK_FALSE(close.Mismatch(floats(2.00001F), floats(2)));
  CHECK(close.Mismatch(floats(2.0001F), floats(2)));
  CHECK(close.Mismatch(floats(NAN), floats(2)));
  CHECK(close.Mismatch(floats(3e38F), floats(INFINITY)));
  CHECK(close.Mismatch(Tensor::Scalar(1000001), Tensor::Scalar(1000000)));
  CHECK_FALSE(shape.Mismatch(floats(2), floats(3)));
  CHECK(shape.Mismatch(floats(2), Tensor::Vector<double>({1, 2})));
  CHECK(shape.Mismatch(floats(2), Tensor::Scalar(2.0F)));
}

}  // namespace
}  // namespace muster::testing
