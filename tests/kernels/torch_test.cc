// The ops for graphs from PyTorch. tests/torch/ops compares them with PyTorch itself; these tests
// need none, and cover large sizes, threads and bad inputs.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "muster/kernels/support/cast.h"
#include "tests/kernels/network.h"
#include "tests/kernels/pipeline.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

using Names = std::vector<std::string>;
using Sizes = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;

// One node, and the tensors that it runs on.
struct Example {
  absl::StatusOr<Tensors> Run(const Network::Options& options = {}) const {
    Network network;
    Names names;
    for (const Tensor& input : inputs) names.push_back(network.Input(input));
    const std::string node = network.Op(op, names, attrs);
    Names fetches;
    for (size_t i = 0; i < StandardOps()->Find(op)->outputs.size(); ++i) {
      fetches.push_back(Concat(node, ":", i));
    }
    return network.Run(fetches, options);
  }

  std::string op;
  Tensors inputs;
  Attrs attrs;
};

// An op and its gradient. `given` is the gradient of the op's first output.
struct Layer {
  Example forward;
  Example backward;
  Tensor given;
  std::vector<std::pair<int, int>>
      gradients;  // An input of the first, and an output of the second.
};

Tensor Integers(const Sizes& values) { return Tensor::Vector<int64_t>(values); }

// `size` scales one axis of each layer.
class Layers {
 public:
  explicit Layers(int64_t size) : size_(size) {}

  std::vector<Layer> All() {
    return {MaxPool(),
            AvgPool(),
            Normalize(),
            Attention(),
            Softmax(false),
            Softmax(true),
            NllLoss(),
            CtcLoss(),
            Resample(),
            Recurrence("lstm", 4, 5),
            Recurrence("lstm", 4, 2),
            Recurrence("gru", 3, 5),
            Recurrence("tanh", 1, 5)};
  }

 private:
  Tensor Random(const Shape& shape) {
    Tensor out = Must(Tensor::Allocate(DType::kFloat32, shape));
    for (float& value : out.mutable_values<float>()) value = uniform_(random_);
    return out;
  }

  Layer MaxPool() {
    const Attrs window = {
        {"ksize", Sizes{3, 2}}, {"padding", Sizes{1, 0}}, {"strides", Sizes{2, 1}}};
    const Tensor x = Random({size_, 7, 5, 15});
    const Tensor dy = Random({size_, 4, 4, 15});
    return {{"TorchMaxPool", {x, Integers({4, 4})}, window},
            {"TorchMaxPoolGrad", {x, dy}, window},
            dy,
            {{0, 0}}};
  }

  Layer AvgPool() {
    const Tensor dy = Random({size_, 2, 3, 2, 5});
    return {{"TorchAvgPool", {Random({size_, 3, 4, 5, 5}), Integers({2, 3, 2})}},
            {"TorchAvgPoolGrad", {dy, Integers({3, 4, 5})}},
            dy,
            {{0, 0}}};
  }

  Layer Normalize() {
    const Tensor x = Random({size_, 130, 6});
    const Tensor scale = Random({6});
    const Tensor dy = Random(x.shape());
    const Example forward = {"TorchNormalize",
                             {x, scale, Random({6}), Tensor::Scalar(0.01F), Tensor::Scalar(2)}};
    const Tensors y = Must(forward.Run());
    return {
        forward, {"TorchNormalizeGrad", {dy, x, scale, y[1], y[3]}}, dy, {{0, 0}, {1, 1}, {2, 2}}};
  }

  Layer Attention() {
    const Shape keys = {size_, 51, 2, 3};
    const Tensor dy = Random({size_, 53, 4, 3});
    const Example forward = {
        "TorchAttention",
        {Random(dy.shape()), Random(keys), Random(keys), Random({4, 1, 51}), Tensor::Scalar(0.7F)},
        {{"causal", true}}};
    Example backward = {"TorchAttentionGrad", forward.inputs, forward.attrs};
    for (const Tensor& output : Must(forward.Run())) backward.inputs.push_back(output);
    backward.inputs.push_back(dy);
    return {forward, backward, dy, {{0, 0}, {1, 1}, {2, 2}}};
  }

  Layer Recurrence(const std::string& kind, int64_t gates, int64_t width) {
    constexpr int64_t kUnits = 5;
    const Attrs attrs = {{"kind", kind}, {"reverse", width == kUnits}};
    const Tensor steps = Integers({size_, size_, 1});
    const Tensor dy = Random({2 * size_ + 1, width});
    const Tensor hidden = Random({size_, width});
    const Tensor cell = Random({size_, kind == "lstm" ? kUnits : 0});
    const Tensor weights = Random({width, gates * kUnits});
    const Tensor projection = Random({width == kUnits ? 0 : kUnits, width});
    const Example forward = {"TorchRecurrence",
                             {Random({dy.dim(0), gates * kUnits}), hidden, cell, weights,
                              projection, Random({gates * kUnits}), steps},
                             attrs};
    const auto transposed = [](const Tensor& x) {
      return Must(Example{"Transpose", {x, Integers({1, 0})}}.Run())[0];
    };
    const auto zeros = [](const Tensor& x) { return Must(Tensor::Zeros(x.dtype(), x.shape())); };
    const Tensors inputs = {dy,
                            zeros(hidden),
                            zeros(cell),
                            transposed(weights),
                            transposed(projection),
                            Must(forward.Run())[4],
                            steps};
    return {forward, {"TorchRecurrenceGrad", inputs, attrs}, dy, {{0, 0}, {1, 1}, {2, 2}}};
  }

  Layer Softmax(bool logarithm) {
    const Tensor dy = Random({size_, 30, 11});
    const Example forward = {logarithm ? "LogSoftmax" : "Softmax", {Random(dy.shape())}};
    return {forward,
            {"TorchSoftmaxGrad", {dy, Must(forward.Run())[0]}, {{"log", logarithm}}},
            dy,
            {{0, 0}}};
  }

  Layer NllLoss() {
    const Example forward = {
        "TorchNllLoss",
        {Random({4, 3}), Integers({2, 7, 0, 2}), Tensor::Vector({1.F, 2.F, 3.F})},
        {{"reduction", "mean"}, {"ignored_label", 7}}};
    const Tensor dy = Random({});
    Example backward = {"TorchNllLossGrad", forward.inputs, forward.attrs};
    backward.inputs.insert(backward.inputs.end(), {Must(forward.Run())[1], dy});
    return {forward, backward, dy, {{0, 0}}};
  }

  // Its second output is PyTorch's gradient, which is not the true one.
  Layer CtcLoss() {
    const Example forward = {
        "TorchCtcLoss",
        {Random({5, 2, 3}), Integers({1, 1, 2}), Integers({5, 3}), Integers({2, 1})},
        {{"blank", 0}}};
    return {forward, forward, Random({2})};
  }

  Layer Resample() {
    const Tensor weights = Random({3, 2});
    const Tensor indices = Must(Integers({0, 3, 3, 3, 1, 2}).Reshaped({3, 2}));
    const Tensor dy = Random({size_, 3, 150});
    return {{"TorchResample",
             {Random({size_, 4, 150}), weights, indices, Tensor::Scalar(3)},
             {{"axis", 1}}},
            {"TorchResample",
             {dy, weights, indices, Tensor::Scalar(4)},
             {{"axis", -2}, {"transposed", true}}},
            dy,
            {{0, 0}}};
  }

  int64_t size_;
  std::mt19937 random_{1};
  std::uniform_real_distribution<float> uniform_{-1, 1};
};

Tensor Wide(const Tensor& x) { return Must(internal::Cast(x, DType::kFloat64)); }

double Dot(const Tensor& a, const Tensor& b) {
  REQUIRE(a.shape() == b.shape());
  const Tensor x = Wide(a);
  const Tensor y = Wide(b);
  return std::inner_product(x.data<double>(), x.data<double>() + x.size(), y.data<double>(), 0.0);
}

// The slope of the first output, weighted by `given`, as an input moves along `direction`.
double Slope(const Layer& layer, int input, const Tensor& direction) {
  constexpr double kStep = 1e-7;
  const auto at = [&](double distance) {
    Example moved = layer.forward;
    Tensor& x = moved.inputs[input] = Wide(moved.inputs[input]);
    for (int64_t i = 0; i < x.size(); ++i)
      x.mutable_data<double>()[i] += distance * direction.data<float>()[i];
    return Dot(Must(moved.Run({.floats = DType::kFloat64}))[0], layer.given);
  };
  return (at(kStep) - at(-kStep)) / (2 * kStep);
}

TEST_CASE("the float32 gradients of PyTorch's layers agree with finite differences",
          "[nn][torch]") {
  std::mt19937 random(2);
  for (const Layer& layer : Layers(19).All()) {
    const Tensors gradients = Must(layer.backward.Run({.owned = true}));
    for (const auto& [input, output] : layer.gradients) {
      const Tensor direction = SmallNumbers(gradients[output].shape(), random);
      const double slope = Slope(layer, input, direction);
      CAPTURE(layer.forward.op, input, slope);
      CHECK(std::abs(Dot(gradients[output], direction) - slope) <= 1e-4 * (1 + std::abs(slope)));
    }
  }
}

TEST_CASE("PyTorch's layers give the same bits on any number of threads", "[nn][torch]") {
  for (const Layer& layer : Layers(400).All()) {
    for (const Example& example : {layer.forward, layer.backward}) {
      INFO(example.op);
      CHECK((Must(example.Run({.threads = 3, .owned = true})) == Must(example.Run())));
    }
  }
}

// Tensors like `x`, but for their dtype, their rank, one size or their values.
Tensors Spoiled(const Tensor& x) {
  Tensors all = {Must(Tensor::Zeros(DType::kBool, x.shape())),
                 Must(x.Reshaped(x.shape().WithLeading(1))), Must(Tensor::Zeros(x.dtype(), {}))};
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (const int64_t size : {int64_t{0}, int64_t{1}, x.dim(axis) + 1}) {
      Shape shape = x.shape();
      shape[axis] = size;
      all.push_back(Must(Tensor::Zeros(x.dtype(), shape)));
    }
  }
  for (const int64_t value : {int64_t{-1}, int64_t{9}, std::numeric_limits<int64_t>::max()}) {
    Tensor& filled = all.emplace_back(Must(Tensor::Allocate(DType::kInt64, x.shape())));
    std::ranges::fill(filled.mutable_values<int64_t>(), value);
  }
  return all;
}

TEST_CASE("PyTorch's layers answer or refuse a spoiled input", "[torch]") {
  for (const Layer& layer : Layers(2).All()) {
    for (const Example& example : {layer.forward, layer.backward}) {
      for (size_t i = 0; i < example.inputs.size(); ++i) {
        for (const Tensor& input : Spoiled(example.inputs[i])) {
          Example spoiled = example;
          spoiled.inputs[i] = input;
          const absl::Status status = spoiled.Run().status();
          INFO(Concat(example.op, " with input ", i, " of ", input.TypeString(), ": ",
                      status.ToString()));
          CHECK((status.ok() || absl::IsInvalidArgument(status) ||
                 absl::IsResourceExhausted(status)));
          if (input.dtype() == DType::kBool) CHECK(!status.ok());
        }
      }
    }
  }
}

TEST_CASE("PyTorch's max pooling keeps NaN, and takes the first of equals", "[torch]") {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const Tensor x = Must(Tensor::Vector({1.F, 1.F, 5.F, nan, 2.F}).Reshaped({1, 5, 1}));
  const Tensors y = Must(Example{"TorchMaxPool", {x, Integers({3})}, {{"ksize", Sizes{2}}}}.Run());
  CHECK(y[0] == Must(Tensor::Vector({1.F, nan, 2.F}).Reshaped({1, 3, 1})));
  CHECK(y[1] == Must(Integers({0, 3, 4}).Reshaped({1, 3, 1})));
}

TEST_CASE("the CTC loss sums over the paths that spell the target", "[torch]") {
  // Of the four paths of two steps, all but two blanks spell one label.
  const Tensor halves =
      Must(Tensor::Vector<double>(std::vector(4, std::log(0.5))).Reshaped({2, 1, 2}));
  const Example loss = {
      "TorchCtcLoss", {halves, Integers({1}), Integers({2}), Integers({1})}, {{"blank", 0}}};
  const Tensors y = Must(loss.Run());
  CHECK(std::abs(y[0].scalar<double>() + std::log(0.75)) < 1e-12);
  CHECK(std::abs(y[1].data<double>()[1] - (0.5 - 2.0 / 3)) < 1e-12);
}

TEST_CASE("shuffled batches have each row once, and all orders come up", "[torch]") {
  const Tensor seed = Tensor::Scalar<int64_t>(7);
  const Tensor pairs = Must(Tensor::Vector({0, 0, 10, 11, 20, 22}).Reshaped({3, 2}));
  const Pipeline batches =
      Pipeline("TensorSliceDataset", {Integers({0, 1, 2}), pairs})
          .Then("BatchDatasetV2", {Tensor::Scalar<int64_t>(2), Tensor::Scalar(false)});
  const Pipeline epochs =
      batches.Then("TorchShuffleDataset", {Tensor::Scalar<int64_t>(2), seed, seed})
          .Then("RepeatDataset", {Tensor::Scalar<int64_t>(60)});
  const std::vector<Element> read = Must(Reader().Read(epochs));
  REQUIRE(read.size() == 120);
  CHECK(read == Must(Reader().Read(epochs)));
  std::set<Sizes> orders;
  for (size_t i = 0; i < read.size(); i += 2) {
    REQUIRE(read[i][1].shape() == Shape{2, 2});
    REQUIRE(read[i + 1][1].shape() == Shape{1, 2});
    const Sizes order = {read[i][0].data<int64_t>()[0], read[i][0].data<int64_t>()[1],
                         read[i + 1][0].scalar<int64_t>()};
    CHECK(std::ranges::is_permutation(order, Sizes{0, 1, 2}));
    CHECK(read[i][1].data<int32_t>()[3] == 11 * order[1]);
    orders.insert(order);
  }
  CHECK(orders.size() == 6);

  const Pipeline scalars("TensorSliceDataset", {Integers({0, 1})});
  CHECK_ERROR(Reader().Read(scalars.Then("TorchShuffleDataset", {seed, seed, seed})),
              kInvalidArgument, "no rows");
}

TEST_CASE("the gradient of PyTorch's ReLU is fused into that of its max pooling", "[torch]") {
  const float infinity = std::numeric_limits<float>::infinity();
  Network net;
  const std::string x = net.Input(Must(Tensor::Vector({0.F, 0.F, 1.F, 2.F}).Reshaped({1, 4, 1})));
  const std::string dy = net.Input(Must(Tensor::Vector({infinity, 3.F}).Reshaped({1, 2, 1})));
  const std::string pooled = net.Op("TorchMaxPoolGrad", {x, dy}, {{"ksize", Sizes{2}}});
  const std::string dx = net.Op("ReluGrad", {pooled, x}, {{"_off_is_zero", true}});
  const Tensor expected = Must(Tensor::Vector({0.F, 0.F, 0.F, 3.F}).Reshaped({1, 4, 1}));
  CHECK(Must(net.Run({dx}, {}))[0] == expected);
  CHECK(net.CountRuns("ReluGrad") == 0);
  CHECK(Must(net.Run({dx, pooled}, {}))[0] == expected);
  CHECK(net.CountRuns("ReluGrad") == 1);
}

TEST_CASE("channels move first at sizes that fill no whole number of vectors", "[torch]") {
  for (const int64_t pixels : {3, 4, 7, 21}) {
    for (const int64_t channels : {3, 4, 6, 17}) {
      Tensor x = Must(Tensor::Allocate(DType::kInt32, {2, pixels, channels}));
      std::iota(x.mutable_data<int32_t>(), x.mutable_data<int32_t>() + x.size(), -50);
      std::vector<int32_t> expected;
      for (int64_t plane = 0; plane < 2 * channels; ++plane) {
        for (int64_t pixel = 0; pixel < pixels; ++pixel) {
          expected.push_back(
              x.data<int32_t>()[(plane / channels * pixels + pixel) * channels + plane % channels]);
        }
      }
      const Tensor y = Must(Example{"Transpose", {x, Integers({0, 2, 1})}}.Run())[0];
      CAPTURE(pixels, channels);
      CHECK(std::ranges::equal(y.values<int32_t>(), expected));
    }
  }
}

TEST_CASE("a transposed product is fused with its update", "[torch]") {
  const bool transpose_a = GENERATE(false, true);
  const bool transpose_b = GENERATE(false, true);
  std::mt19937 random(3);
  Network net;
  const std::string a = net.Input(SmallNumbers(transpose_a ? Shape{4, 3} : Shape{3, 4}, random));
  const std::string b = net.Input(SmallNumbers(transpose_b ? Shape{5, 4} : Shape{4, 5}, random));
  const std::string product =
      net.Op("MatMul", {a, b}, {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
  const std::string order =
      net.Op("Const", {}, {{"value", Integers({1, 0})}, {"dtype", DType::kInt64}});
  const std::string updated = net.Op(
      "Sub", {net.Input(SmallNumbers({5, 3}, random)), net.Op("Transpose", {product, order})});
  const Tensor fused = Must(net.Run({updated}, {}))[0];
  CHECK(net.ops() == Names{"_MusterMatMulUpdate"});
  CHECK(std::ranges::equal(fused.values<float>(),
                           Must(net.Run({updated, product}, {}))[0].values<float>()));
  CHECK(net.CountRuns("Transpose") == 1);
}

}  // namespace
}  // namespace muster::testing
