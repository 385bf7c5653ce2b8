// Each rewrite of a network, against the same graph run op by op.
#include "muster/kernels/fusion/network_fusion.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/support/cast.h"
#include "tests/kernels/network.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

using internal::kMatMulAccumulateOp;
using internal::kMatMulAssignOp;
using internal::kMatMulUpdateOp;
using Names = std::vector<std::string>;
using Sizes = std::vector<int64_t>;

bool SameNumbers(const Tensor& a, const Tensor& b) {
  const auto same = [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); };
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         std::ranges::equal(Must(internal::Cast(a, DType::kFloat64)).values<double>(),
                            Must(internal::Cast(b, DType::kFloat64)).values<double>(), same);
}

class Layers : public Network {
 public:
  std::string Numbers(const Shape& shape) { return Input(SmallNumbers(shape, random_)); }
  std::string Rate() { return Input(Tensor::Scalar(0.25F)); }
  std::string Product() { return Op("MatMul", {Numbers({3, 5}), Numbers({5, 9})}); }

  void SkipIntegers() { std::erase(dtypes_, DType::kInt32); }

  std::string Bias(const std::string& value, const std::string& bias, const char* format = "NHWC") {
    SkipIntegers();
    return Op("BiasAdd", {value, bias}, {{"T", DType::kFloat32}, {"data_format", format}});
  }

  std::string ReadAfter(const std::string& handle, const std::string& node) {
    return Op("ReadVariableOp", {handle, "^" + node});
  }

  // Requires the unfused results, or the same kind of error, whether or not the graph owns its
  // inputs. Runs on shared inputs come first, so that one that overwrote them would be found out.
  // Gives the results of the last run, which is fused and owns float32 inputs.
  absl::StatusOr<std::vector<Tensor>> Check(const Names& fetches) {
    absl::StatusOr<std::vector<Tensor>> actual;
    for (const DType floats : dtypes_) {
      const auto expected = Run(fetches, {.ops = UnfusedOps(), .floats = floats, .owned = true});
      for (const bool owned : {false, true}) {
        actual = Run(fetches, {.floats = floats, .owned = owned});
        INFO(Concat(floats, owned ? ", owned: " : ", shared: ", actual.status().ToString()));
        REQUIRE(actual.status().code() == expected.status().code());
        if (actual.ok()) CHECK(std::ranges::equal(*actual, *expected, SameNumbers));
      }
    }
    return actual;
  }

 private:
  std::mt19937 random_{1};
  std::vector<DType> dtypes_ = {DType::kInt32, DType::kFloat64, DType::kFloat32};
};

TEST_CASE("a bias and ReLU are folded into the product before them", "[nn]") {
  Layers net;
  const bool convolve = GENERATE(false, true);
  const std::string product =
      convolve ? net.Op("Conv2D", {net.Numbers({2, 4, 4, 3}), net.Numbers({3, 3, 3, 9})},
                        {{"strides", Sizes{1, 1, 1, 1}}, {"padding", "SAME"}})
               : net.Product();
  const std::string biased = net.Bias(product, net.Numbers({9}));
  const std::string relu = net.Op("Relu", {biased});

  Must(net.Check({relu}));
  CHECK(net.CountRuns("BiasAdd") + net.CountRuns("Relu") == 0);
  Must(net.Check({relu, biased}));
  CHECK(net.CountRuns("BiasAdd") == 0);
  CHECK(net.CountRuns("Relu") == 1);
  Must(net.Check({relu, product}));
  CHECK(net.CountRuns("BiasAdd") == 1);
  CHECK_ERROR(net.Check({net.Bias(product, net.Numbers({8}))}), kInvalidArgument, "bias");
  const std::string across = net.Numbers({convolve ? 4 : 9});
  Must(net.Check({net.Bias(product, across, "NCHW")}));
}

TEST_CASE("a fused ReLU passes NaN on", "[nn]") {
  Layers net;
  const std::string bias = net.Input(Tensor::Vector<float>(std::vector<float>(9, NAN)));
  const auto results = Must(net.Check({net.Op("Relu", {net.Bias(net.Product(), bias)})}));
  CHECK(std::isnan(results[0].data<float>()[8]));
}

TEST_CASE("ReluGrad is folded into the gradient of pooling", "[nn]") {
  Layers net;
  const int64_t size = GENERATE(2, 3);
  const Attrs window = {
      {"ksize", Sizes{1, size, size, 1}}, {"strides", Sizes{1, 2, 2, 1}}, {"padding", "SAME"}};
  const std::string x = net.Numbers({2, 5, 6, 11});
  const std::string gradient = net.Op(
      "MaxPoolGrad", {x, net.Op("MaxPool", {x}, window), net.Numbers({2, 3, 3, 11})}, window);
  Must(net.Check({net.Op("ReluGrad", {gradient, x})}));
  CHECK(net.CountRuns(internal::kMaxPoolReluGradOp) == 1);
  Must(net.Check({net.Op("ReluGrad", {gradient, net.Numbers({2, 5, 6, 11})})}));
  CHECK(net.CountRuns(internal::kMaxPoolReluGradOp) == 0);
}

TEST_CASE("a product that is added to a base gives the unfused result for any shapes", "[nn]") {
  const std::string op = GENERATE("Sub", "AddV2", "AddN");
  const Shape base = GENERATE(Shape{3, 9}, Shape{9}, Shape{}, Shape{2, 3, 9}, Shape{4, 9});
  const Shape rate = GENERATE(Shape{}, Shape{3, 1}, Shape{2});
  INFO(Concat(op, " of base ", base, " and rate ", rate));
  Layers net;
  const std::string w = net.Numbers(base);
  for (const std::string& step : {net.Product(), net.Op("Mul", {net.Numbers(rate), net.Product()}),
                                  net.Op("Mul", {net.Product(), net.Numbers(rate)})}) {
    net.Check({net.Op(op, {w, step}, {{"N", 2}})}).IgnoreError();
    CHECK(net.CountRuns(kMatMulUpdateOp) == 1);
    net.Check({net.Op(op, {step, w}, {{"N", 2}})}).IgnoreError();
    CHECK(net.CountRuns(kMatMulUpdateOp) == (op == "Sub" ? 0 : 1));
  }
}

TEST_CASE("the gradient of a filter is folded into its update", "[nn]") {
  // Each takes another kernel: padded images, one tap at a time, few channels, and skipped zeros.
  const auto [images, depth, density] =
      GENERATE(table<Shape, int64_t, double>({{{2, 4, 4, 3}, 9, 1},
                                              {{5, 1, 2, 48}, 33, 1},
                                              {{9, 4, 4, 3}, 5, 1},
                                              {{2, 4, 4, 16}, 9, 0.1}}));
  std::mt19937 random(2);
  Layers net;
  net.SkipIntegers();
  const Shape filter = {3, 3, images[3], depth};
  const auto update = [&](const Shape& base, const Shape& dy) {
    const std::string sizes = net.Input(Tensor::Vector<int64_t>(filter));
    const std::string gradient =
        net.Op("Conv2DBackpropFilter",
               {net.Numbers(images), sizes, net.Input(SmallNumbers(dy, random, density))},
               {{"strides", Sizes{1, 1, 1, 1}}, {"padding", "SAME"}});
    return net.Check({net.Op("Sub", {net.Numbers(base), net.Op("Mul", {net.Rate(), gradient})})});
  };
  const Shape dy = {images[0], images[1], images[2], depth};
  Must(update(filter, dy));
  CHECK(net.CountRuns(kMatMulUpdateOp) == 1);
  Must(update({depth}, dy));
  CHECK_ERROR(update(filter, {1, 1, 1, depth}), kInvalidArgument, "the gradient has shape");
}

TEST_CASE("an update waits for the other readers of its weights, and works in place", "[nn]") {
  Layers net;
  const std::string w = net.Numbers({3, 9});
  const std::string step = net.Op("Mul", {net.Rate(), net.Product()});
  const auto reader = [&](const std::string& weights) {
    return net.Op("MatMul", {net.Numbers({2, 3}), weights});
  };
  Names fetches;
  std::string_view fused = kMatMulUpdateOp;
  SECTION("of a tensor") { fetches = {net.Op("Sub", {w, step}), reader(w)}; }
  SECTION("of a variable") {
    const auto [handle, ready] = net.Variable(w);
    const std::string read = net.Op("ReadVariableOp", {handle, ready});
    const std::string reread = net.ReadAfter(handle, read);
    const auto check = [&, &handle = handle](const std::string& op, Names inputs) {
      inputs.insert(inputs.begin(), handle);
      inputs.push_back("^" + reread);
      fetches = {net.ReadAfter(handle, net.Op(op, inputs)), reader(read)};
      fused = op == "AssignVariableOp" ? kMatMulAssignOp : kMatMulAccumulateOp;
    };
    SECTION("assigned") { check("AssignVariableOp", {net.Op("Sub", {reread, step})}); }
    SECTION("added to") { check("AssignAddVariableOp", {step}); }
    SECTION("subtracted from") { check("AssignSubVariableOp", {step}); }
  }
  const std::vector<Tensor> results = Must(net.Check(fetches));
  CHECK(net.CountRuns(fused) == 1);
  CHECK(results[0].bytes() == net.BufferOf(w));
}

TEST_CASE("an update leaves its weights alone for a reader that must come after it", "[nn]") {
  Layers net;
  const std::string w = net.Numbers({3, 9});
  const std::string next = net.Op("Sub", {w, net.Op("Mul", {net.Rate(), net.Product()})});
  Must(net.Check({net.Op("Maximum", {next, w})}));
  CHECK(net.CountRuns(kMatMulUpdateOp) == 1);
}

TEST_CASE("gradient descent on a variable is one update, with the same checks", "[nn]") {
  const Shape shape = GENERATE(Shape{3, 9}, Shape{9}, Shape{2, 3, 9});
  const Shape rate = GENERATE(Shape{}, Shape{9});
  Layers net;
  const auto [handle, ready] = net.Variable(net.Numbers(shape));
  const Names fetches = {net.ReadAfter(
      handle,
      net.Op("ResourceApplyGradientDescent", {handle, net.Numbers(rate), net.Product(), ready}))};
  CHECK(net.Check(fetches).ok() == (shape == Shape{3, 9} && rate.empty()));
  CHECK(net.CountRuns(kMatMulAccumulateOp) == 1);
}

TEST_CASE("a fused node is skipped with the branch of any node that it replaces", "[nn]") {
  const bool taken = GENERATE(false, true);
  Layers net;
  const std::string w = net.Numbers({3, 9});
  const std::string branch = net.Op("Switch", {net.Rate(), net.Input(Tensor::Scalar(taken))});
  const std::string product = net.Op("MatMul", {net.Numbers({3, 5}), net.Numbers({5, 9}),
                                                "^" + net.Op("Identity", {branch + ":1"})});
  const std::string otherwise = net.Op("Mul", {w, branch + ":0"});
  Must(net.Check({net.Op("Merge", {net.Op("Sub", {w, product}), otherwise})}));
  CHECK(net.CountRuns(kMatMulUpdateOp) == 1);
}

}  // namespace
}  // namespace muster::testing
