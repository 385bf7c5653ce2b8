// Fused chains against the same graphs run op by op.
#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "muster/base/text.h"
#include "muster/kernels/support/cast.h"
#include "tests/kernels/network.h"
#include "tests/support/status.h"

namespace muster::internal {
namespace {

using testing::Must;
using Names = std::vector<std::string>;

class Example : public testing::Network {
 public:
  // Runs on copies that the graph owns, or on the inputs themselves, which it must leave alone.
  absl::StatusOr<Tensor> Run(const std::string& fetch, bool fuse, bool owned = true) {
    // A node that is fetched cannot be fused away.
    Names fetches = {fetch};
    for (const Node& node : nodes()) {
      if (!fuse && !node.op.starts_with("Assign")) fetches.push_back(node.name);
    }
    MUSTER_ASSIGN_OR_RETURN(const auto results, Network::Run(fetches, {.owned = owned}));
    return results[0];
  }

  // Of the latest run.
  bool Ran(std::string_view op) const { return CountRuns(op) > 0; }
  bool RanFused() const {
    return std::ranges::any_of(ops(),
                               [](const std::string& op) { return op.starts_with("_Muster"); });
  }
};

Tensor RandomFloats(const Shape& shape, std::mt19937& random) {
  Tensor out = Must(Tensor::Allocate(DType::kFloat32, shape));
  for (float& value : out.mutable_values<float>()) {
    value = static_cast<float>(random() % 4001) / 1000 - 1.5F;
  }
  return out;
}

Tensor Filled(int64_t size, float value) {
  return Tensor::Vector<float>(std::vector<float>(size, value));
}

// Which of two NaNs an operation passes on is the compiler's choice.
Tensor WithOneNan(Tensor x) {
  if (x.dtype() != DType::kFloat32) return x;
  x.MakeUnique();
  std::ranges::replace_if(x.mutable_values<float>(), [](float v) { return std::isnan(v); }, NAN);
  return x;
}

// The fused runs come first, so that one that overwrote its shared inputs would be found out.
bool AgreesWithUnfused(Example& example, const std::string& fetch, int& fused_count) {
  const auto on_shared = example.Run(fetch, /*fuse=*/true, /*owned=*/false);
  const auto on_owned = example.Run(fetch, /*fuse=*/true);
  fused_count += example.RanFused() ? 1 : 0;
  const auto expected = example.Run(fetch, /*fuse=*/false);
  REQUIRE_FALSE(example.RanFused());
  return std::ranges::all_of(std::array{&on_shared, &on_owned}, [&](const auto* actual) {
    if (!expected.ok() || !actual->ok()) return actual->status().code() == expected.status().code();
    return WithOneNan(**actual) == WithOneNan(*expected);
  });
}

// Mostly tensors of one shape and scalars, and now and then one that broadcasts in another way.
Names RandomInputs(Example& example, const Shape& full, DType dtype, std::mt19937& random) {
  const std::vector<Shape> shapes = {full, full, full, full,      full,         {},
                                     {},   {},   {1},  {1, 1, 1}, {full.back()}};
  Names inputs;
  for (int count = 1 + random() % 4; count > 0; --count) {
    const Tensor floats = RandomFloats(shapes[random() % shapes.size()], random);
    inputs.push_back(example.Input(Must(Cast(floats, dtype))));
  }
  return inputs;
}

// Every op reads the one before, so that all are needed.
std::string RandomChain(Example& example, Names values, std::mt19937& random) {
  static const Names kUnary = {"Neg", "Abs", "Square", "Sqrt", "Exp", "Log", "Tanh", "Sin", "Sign"};
  static const Names kBinary = {"AddV2",
                                "AddV2",
                                "Sub",
                                "Sub",
                                "Mul",
                                "Mul",
                                "Mul",
                                "RealDiv",
                                "DivNoNan",
                                "Maximum",
                                "Minimum",
                                "TanhGrad",
                                "SquaredDifference"};
  const auto pick = [&](const Names& names) { return names[random() % names.size()]; };
  const Names inputs = values;
  for (int count = 1 + random() % (random() % 4 == 0 ? 40 : 6); count > 0; --count) {
    Names operands = {values.back()};
    if (random() % 4 != 0) {
      operands.push_back(random() % 2 == 0 ? pick(values)
                                           : example.Op("Mul", {pick(inputs), pick(inputs)}));
      if (random() % 2 == 0) std::swap(operands[0], operands[1]);
    }
    values.push_back(example.Op(pick(operands.size() == 1 ? kUnary : kBinary), operands));
  }
  return values.back();
}

TEST_CASE("random chains give the same bits fused and unfused") {
  const std::vector<Shape> shapes = {{1}, {3}, {0, 2}, {7, 11}, {512}, {3, 421}};
  const Names sinks = {"", "", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"};
  constexpr int kSeeds = 600;
  int fused_count = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    std::mt19937 random(seed);
    const Shape& shape = shapes[random() % shapes.size()];
    const DType dtype = random() % 8 == 0 ? DType::kFloat64 : DType::kFloat32;
    const std::string& sink = sinks[random() % sinks.size()];
    Example example;
    Names inputs = RandomInputs(example, shape, dtype, random);
    const auto [handle, ready] =
        example.Variable(example.Input(Must(Cast(RandomFloats(shape, random), dtype))));
    const std::string read = example.Op("ReadVariableOp", {handle, ready});
    if (random() % 2 == 0) inputs.push_back(read);
    std::string result = RandomChain(example, inputs, random);
    if (!sink.empty()) {
      const std::string assigned = example.Op(sink, {handle, result, "^" + read});
      result = example.Op("ReadVariableOp", {handle, "^" + assigned});
    }
    INFO("seed " << seed);
    CHECK(AgreesWithUnfused(example, result, fused_count));
  }
  CHECK(fused_count > kSeeds * 3 / 4);
}

TEST_CASE("an Adam step over weights that are split among threads keeps its bits") {
  std::mt19937 random(1);
  Example e;
  const auto weights = [&] { return e.Input(RandomFloats({300'001}, random)); };
  const auto number = [&](float value) { return e.Input(Tensor::Scalar(value)); };
  const auto decay = [&](const std::string& average, const std::string& sample, float rate) {
    return e.Op("AddV2", {average, e.Op("Mul", {e.Op("Sub", {sample, average}), number(rate)})});
  };
  const std::string w = weights();
  const std::string g = weights();
  const std::string m = decay(weights(), g, 0.1F);
  const std::string v = decay(e.Op("Abs", {weights()}), e.Op("Square", {g}), 0.001F);
  const std::string step = e.Op("RealDiv", {m, e.Op("AddV2", {e.Op("Sqrt", {v}), number(1e-7F)})});
  const std::string result = e.Op("Sub", {w, e.Op("Mul", {number(0.01F), step})});
  int fused_count = 0;
  CHECK(AgreesWithUnfused(e, result, fused_count));
  CHECK(fused_count == 1);
}

TEST_CASE("a gradient step updates its weights in place") {
  Example e;
  std::string result;
  const auto scaled_gradient = [&] {
    return e.Op("Mul",
                {e.Input(Tensor::Scalar(0.5F)), e.Op("Const", {}, {{"value", Filled(1000, 4)}})});
  };
  SECTION("in a tensor") {
    const std::string w = e.Input(Filled(1000, 3));
    result = e.Op("Sub", {w, scaled_gradient()});
  }
  SECTION("in a variable that is read and assigned") {
    const auto [handle, ready] = e.Variable(e.Input(Filled(1000, 3)));
    const std::string next =
        e.Op("Sub", {e.Op("ReadVariableOp", {handle, ready}), scaled_gradient()});
    result = e.Op("ReadVariableOp", {handle, "^" + e.Op("AssignVariableOp", {handle, next})});
  }
  SECTION("in a variable that is subtracted from") {
    const auto [handle, ready] = e.Variable(e.Input(Filled(1000, 3)));
    const std::string done = e.Op("AssignSubVariableOp", {handle, scaled_gradient(), ready});
    result = e.Op("ReadVariableOp", {handle, "^" + done});
  }
  const Tensor weights = Must(e.Run(result, /*fuse=*/true));
  CHECK(weights == Filled(1000, 1));
  CHECK(weights.bytes() == e.BufferOf(e.nodes()[0].name));
  CHECK_FALSE(e.Ran("Mul"));
  CHECK_FALSE(e.Ran("Sub"));
}

TEST_CASE("a fused assignment leaves an earlier read of the variable as it was") {
  Example e;
  const auto [handle, ready] = e.Variable(e.Input(Filled(100, 3)));
  const std::string before = e.Op("ReadVariableOp", {handle, ready});
  const std::string done = e.Op("AssignVariableOp", {handle, e.Op("Square", {before})});
  const std::string change = e.Op("Sub", {e.Op("ReadVariableOp", {handle, "^" + done}), before});
  CHECK(Must(e.Run(change, /*fuse=*/true)) == Filled(100, 6));
  CHECK(e.Ran("_MusterChainAssign"));
}

TEST_CASE("a chain on a branch that is not taken does not run") {
  Example e;
  const std::string x = e.Input(Filled(9, 2));
  const std::string branches = e.Op("Switch", {x, e.Input(Tensor::Scalar(false))});
  const std::string pivot = e.Op("Identity", {branches + ":1"});
  const std::string untaken = e.Op("Neg", {e.Op("Square", {x, "^" + pivot})});
  const std::string merged = e.Op("Merge", {untaken, branches + ":0"}, {{"N", 2}});
  CHECK(Must(e.Run(merged, /*fuse=*/true)) == Filled(9, 2));
  CHECK(e.Ran("_MusterChain"));
}

TEST_CASE("an error in a chain names the node at fault") {
  Example e;
  const std::string product = e.Op("Mul", {e.Input(Filled(2, 1)), e.Input(Filled(3, 1))});
  CHECK_ERROR(e.Run(e.Op("Neg", {product}), /*fuse=*/true), kInvalidArgument, "[2] and [3]",
              "Mul node " + Quote(product));
  CHECK(e.Ran("_MusterChain"));
}

TEST_CASE("a fused test for finite values agrees with the two ops") {
  const float odd = GENERATE(3e38F, INFINITY, -INFINITY, NAN);
  const int position = GENERATE(0, 76);
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  const Tensor axes = GENERATE(Tensor::Vector({0, 1}), Tensor::Vector({1}));
  Tensor x = Must(Filled(77, 1).Reshaped({7, 11}));
  x.mutable_data<float>()[position] = odd;
  Example e;
  const std::string flags = e.Op("IsFinite", {e.Input(Must(Cast(x, dtype)))});
  int fused_count = 0;
  CHECK(AgreesWithUnfused(e, e.Op("All", {flags, e.Input(axes)}), fused_count));
  CHECK(fused_count == 1);
}

}  // namespace
}  // namespace muster::internal
