// Products at sizes that golden files cannot hold, where the vector kernels split their work. The
// reference is float64, which takes plain loops that the oracle checks.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "muster/base/digest.h"
#include "muster/kernels/numerics.h"
#include "tests/kernels/network.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

using Names = std::vector<std::string>;
using Sizes = std::vector<int64_t>;

int64_t OneOf(const Sizes& choices, std::mt19937& random) {
  return choices[random() % choices.size()];
}

bool SameNumbers(const Tensor& actual, const Tensor& wide) {
  return actual.shape() == wide.shape() &&
         std::ranges::equal(actual.values<float>(), wide.values<double>());
}

std::vector<Tensor> CheckAgainstFloat64(Network& network, const Names& fetches) {
  std::vector<Tensor> results = Must(network.Run(fetches, {}));
  const auto expected =
      Must(network.Run(fetches, {.ops = UnfusedOps(), .floats = DType::kFloat64}));
  for (size_t i = 0; i < fetches.size(); ++i) {
    CAPTURE(i);
    CHECK(SameNumbers(results[i], expected[i]));
  }
  return results;
}

double Dot(const Tensor& a, const Tensor& b) {
  REQUIRE(a.shape() == b.shape());
  return std::inner_product(a.data<float>(), a.data<float>() + a.size(), b.data<float>(), 0.0);
}

Tensor SizesOf(const Shape& shape) { return Tensor::Vector<int64_t>(shape); }

// A product, with each kind of epilogue.
void CheckMatMul(int64_t m, int64_t k, int64_t n, int transposes, std::mt19937& random,
                 double density = 1) {
  CAPTURE(m, k, n, transposes, density);
  const bool ta = (transposes & 1) != 0;
  const bool tb = (transposes & 2) != 0;
  Network net;
  const std::string b = net.Input(SmallNumbers(tb ? Shape{n, k} : Shape{k, n}, random));
  const Tensor a = SmallNumbers(ta ? Shape{k, m} : Shape{m, k}, random, density);
  const auto product = [&] {
    return net.Op("MatMul", {net.Input(a), b}, {{"transpose_a", ta}, {"transpose_b", tb}});
  };
  const std::string biased = net.Op("BiasAdd", {product(), net.Input(SmallNumbers({n}, random))},
                                    {{"T", DType::kFloat32}});
  const auto update = [&](const std::string& base) {
    return net.Op("Sub", {base, net.Op("Mul", {net.Input(Tensor::Scalar(0.5F)), product()})});
  };
  const std::string shared = net.Input(SmallNumbers({m, n}, random));
  CheckAgainstFloat64(net, {product(), net.Op("Relu", {biased}), update(update(shared))});
}

TEST_CASE("float32 matmuls are right for every shape of tile", "[nn]") {
  std::mt19937 random(1);
  for (int64_t m = 1; m <= 13; ++m) {
    for (const int64_t n : {1, 3, 8, 10, 16, 17, 31, 40, 56, 70}) {
      CheckMatMul(m, OneOf({1, 7, 16, 17, 45}, random), n, static_cast<int>(random() % 4), random);
    }
  }
  for (const int64_t m : {8, 15, 16, 17, 50}) {
    for (const int64_t n : {1, 8, 10, 16}) {
      for (const int transposes : {0, 1}) {
        CheckMatMul(m, OneOf({3, 4, 10, 16}, random), n, transposes, random);
      }
    }
  }
  const std::vector<Sizes> large = {{10, 700, 650}, {650, 10, 700}, {50, 700, 70}, {500, 300, 33},
                                    {530, 70, 130}, {70, 66, 1030}, {300, 900, 1}};
  for (const Sizes& size : large) {
    for (int transposes = 0; transposes < 4; ++transposes) {
      CheckMatMul(size[0], size[1], size[2], transposes, random);
    }
  }
}

TEST_CASE("float32 matmuls are right when most of a factor is zero", "[nn]") {
  std::mt19937 random(4);
  for (const int64_t n : {112, 123, 200, 209, 256}) {
    const double density = n == 200 ? 0.05 : 0.5;
    CheckMatMul(OneOf({1, 10, 33}, random), OneOf({32, 33, 75, 300}, random), n, 0, random,
                density);
    CheckMatMul(OneOf({5, 16, 99}, random), OneOf({8, 10, 31, 32}, random), n, 1, random, density);
  }
  CheckMatMul(1000, 10, 520, 1, random, 0.5);
}

TEST_CASE("an update has the same bits whether or not it works in place", "[nn]") {
  std::mt19937 random(5);
  const auto fractions = [&](const Shape& shape) {
    Tensor tensor = SmallNumbers(shape, random);
    for (float& value : tensor.mutable_values<float>())
      value *= static_cast<float>(random() % 97) / 7;
    return tensor;
  };
  for (const Sizes& size : std::vector<Sizes>{{10, 90, 130}, {70, 400, 80}, {130, 10, 120}}) {
    for (const bool transpose_b : {false, true}) {
      CAPTURE(size, transpose_b);
      Network net;
      const Shape b = transpose_b ? Shape{size[2], size[1]} : Shape{size[1], size[2]};
      const std::string product =
          net.Op("MatMul", {net.Input(fractions({size[0], size[1]})), net.Input(fractions(b))},
                 {{"transpose_b", transpose_b}});
      const std::string sum = net.Op("AddV2", {net.Input(fractions({size[0], size[2]})), product});
      CHECK(Must(net.Run({sum}, {.owned = true})) == Must(net.Run({sum}, {.owned = false})));
    }
  }
}

TEST_CASE("a row of a float64 product has the same bits among few rows or many", "[nn]") {
  std::mt19937 random(8);
  Tensor a = SmallNumbers({40, 300}, random);
  Tensor b = SmallNumbers({300, 100}, random);
  for (Tensor* const factor : {&a, &b}) {
    for (float& value : factor->mutable_values<float>())
      value /= static_cast<float>(1 + random() % 997);
  }
  Tensor first = Must(Tensor::Allocate(DType::kFloat32, {1, 300}));
  std::copy_n(a.data<float>(), first.size(), first.mutable_data<float>());
  Network net;
  const Names products = {net.Op("MatMul", {net.Input(first), net.Input(b)}),
                          net.Op("MatMul", {net.Input(a), net.Input(b)})};
  const std::vector<Tensor> results = Must(net.Run(products, {.floats = DType::kFloat64}));
  CHECK(std::ranges::equal(results[0].values<double>(), results[1].values<double>().first(100)));
}

TEST_CASE("a zero that meets an infinity gives NaN, however many zeros there are", "[nn]") {
  const bool transposed = GENERATE(false, true);
  const bool met_by_others = GENERATE(false, true);
  constexpr int64_t kSide = 32;
  constexpr int64_t kColumns = 128;
  constexpr int64_t kTerm = 9;
  Tensor a = Must(Tensor::Zeros(DType::kFloat32, {kSide, kSide}));
  Tensor b = Must(Tensor::Zeros(DType::kFloat32, {kSide, kColumns}));
  a.mutable_data<float>()[kTerm * kSide + kTerm] = met_by_others ? 1 : 0;
  b.mutable_data<float>()[kTerm * kColumns + 5] = std::numeric_limits<float>::infinity();
  Network net;
  const std::string product =
      net.Op("MatMul", {net.Input(a), net.Input(b)}, {{"transpose_a", transposed}});
  const Tensor c = Must(net.Run({product}, {}))[0];
  CHECK(std::ranges::count_if(c.values<float>(), [](float x) { return std::isnan(x); }) ==
        kSide - (met_by_others ? 1 : 0));
}

struct ConvolutionCase {
  std::string op;
  Shape images;
  Shape filter;
  Attrs attrs;
  double density;  // Of the gradient.
};

void CheckConvolution(const ConvolutionCase& c, std::mt19937& random) {
  INFO(Concat(c.op, " of ", c.images, " by ", c.filter, ", density ", c.density));
  const Tensor x = SmallNumbers(c.images, random);
  const Tensor filter = SmallNumbers(c.filter, random);
  Network net;
  const Tensor y =
      CheckAgainstFloat64(net, {net.Op(c.op, {net.Input(x), net.Input(filter)}, c.attrs)})[0];
  const Tensor dy = SmallNumbers(y.shape(), random, c.density);
  const Names of_input = {net.Input(SizesOf(c.images)), net.Input(filter), net.Input(dy)};
  const Names of_filter = {net.Input(x), net.Input(SizesOf(c.filter)), net.Input(dy)};
  const std::vector<Tensor> gradients =
      CheckAgainstFloat64(net, {net.Op(c.op + "BackpropInput", of_input, c.attrs),
                                net.Op(c.op + "BackpropFilter", of_filter, c.attrs)});
  // A convolution is linear in each factor. This also pins down the gradients of grouped and
  // dilated ones, which TensorFlow cannot compute on a CPU.
  CHECK(Dot(gradients[0], x) == Dot(y, dy));
  CHECK(Dot(gradients[1], filter) == Dot(y, dy));
}

TEST_CASE("float32 convolutions and their gradients are right for any window", "[nn]") {
  std::mt19937 random(2);
  const auto pick = [&](const Sizes& choices) { return OneOf(choices, random); };
  for (int trial = 0; trial < 150; ++trial) {
    CAPTURE(trial);
    const bool depthwise = trial % 6 == 0;
    const int64_t groups = depthwise ? 1 : pick({1, 1, 1, 2});
    const int64_t channels = pick({1, 3, 11, 16, 37});
    Attrs attrs = {{"strides", Sizes{1, pick({1, 1, 2, 3}), pick({1, 1, 2, 4}), 1}},
                   {"dilations", Sizes{1, pick({1, 1, 2}), pick({1, 1, 1, 2}), 1}},
                   {"padding", trial % 2 == 0 ? "SAME" : "VALID"}};
    if (trial % 5 == 0) {
      attrs["padding"] = "EXPLICIT";
      attrs["explicit_paddings"] = Sizes{0, 0, pick({0, 4}), 1, pick({2, 6}), 0, 0, 0};
    }
    CheckConvolution({depthwise ? "DepthwiseConv2dNative" : "Conv2D",
                      {pick({1, 3}), pick({7, 8}), pick({9, 12}), channels * groups},
                      {pick({1, 2, 3}), pick({1, 3, 5}), channels,
                       depthwise ? pick({1, 2}) : groups * pick({1, 7, 16, 35})},
                      attrs,
                      trial % 3 == 0 ? 1 : 0.2},
                     random);
  }
  const Attrs same = {{"strides", Sizes{1, 1, 1, 1}}, {"padding", "SAME"}};
  for (const double density : {1.0, 0.1}) {
    CheckConvolution({"Conv2D", {3, 14, 14, 32}, {5, 5, 32, 72}, same, density}, random);
  }
  // Many channels on small images, where most taps lie on padding.
  for (const int64_t side : {1, 2, 3, 6}) {
    for (const int64_t stride : {1, 2}) {
      const Attrs attrs = {{"strides", Sizes{1, stride, stride, 1}},
                           {"padding", "SAME"},
                           {"dilations", Sizes{1, 1, pick({1, 2}), 1}}};
      const int64_t groups = pick({1, 2});
      CheckConvolution(
          {"Conv2D", {pick({2, 25}), side, side, 50 * groups}, {3, pick({3, 4}), 50, 70}, attrs, 1},
          random);
    }
  }
}

TEST_CASE("convolutions of many images with few channels are right for any window", "[nn]") {
  std::mt19937 random(6);
  const auto pick = [&](const Sizes& choices) { return OneOf(choices, random); };
  for (int trial = 0; trial < 40; ++trial) {
    CAPTURE(trial);
    Attrs attrs = {{"strides", Sizes{1, pick({1, 1, 2, 3}), 1, 1}},
                   {"dilations", Sizes{1, pick({1, 1, 2}), pick({1, 1, 2}), 1}},
                   {"padding", trial % 2 == 0 ? "SAME" : "VALID"}};
    if (trial % 5 == 0) {
      attrs["padding"] = "EXPLICIT";
      attrs["explicit_paddings"] = Sizes{0, 0, pick({0, 4}), 1, pick({2, 6}), pick({0, 7}), 0, 0};
    }
    const int64_t channels = pick({1, 3, 6, 17});
    CheckConvolution({"Conv2D",
                      {pick({8, 10, 16, 19, 37}), pick({5, 12}), pick({9, 12}), channels},
                      {pick({1, 2, 3}), pick({3, 5}), channels, pick({1, 6, 16, 23})},
                      attrs,
                      1},
                     random);
  }
}

TEST_CASE("a bias and its gradient are right for many pixels of few channels", "[nn]") {
  std::mt19937 random(7);
  Network net;
  const Names factors = {net.Input(SmallNumbers({19, 9, 11, 2}, random)),
                         net.Input(SmallNumbers({3, 3, 2, 6}, random))};
  const std::string y =
      net.Op("Conv2D", factors, {{"strides", Sizes{1, 1, 1, 1}}, {"padding", "SAME"}});
  const std::string biased =
      net.Op("BiasAdd", {y, net.Input(SmallNumbers({6}, random))}, {{"T", DType::kFloat32}});
  const Tensor dy = SmallNumbers({1001, 6}, random);
  const Tensor sums = CheckAgainstFloat64(
      net, {net.Op("Relu", {biased}), net.Op("BiasAddGrad", {net.Input(dy)})})[1];
  std::vector<float> expected(6);
  for (int64_t i = 0; i < dy.size(); ++i) expected[i % 6] += dy.data<float>()[i];
  CHECK(std::ranges::equal(sums.values<float>(), expected));
}

TEST_CASE("products have the same bits on any number of threads, and with any vectors", "[nn]") {
  std::mt19937 random(3);
  Network net;
  const auto inexact = [&](const Shape& shape, double density = 1) {
    Tensor x = SmallNumbers(shape, random, density);
    for (float& value : x.mutable_values<float>()) value *= static_cast<float>(random()) * 1e-9F;
    return net.Input(x);
  };
  const Shape images = {4, 14, 14, 32};
  const Shape filter = {5, 5, 32, 64};
  const Attrs same = {{"strides", Sizes{1, 1, 1, 1}}, {"padding", "SAME"}};
  Names fetches = {
      net.Op("MatMul", {inexact({600, 100}), inexact({100, 600})}),
      net.Op("MatMul", {inexact({10, 800}), inexact({800, 600})}),
      net.Op("MatMul", {inexact({10, 800}), inexact({600, 800})}, {{"transpose_b", true}}),
      net.Op("Conv2D", {inexact(images), inexact(filter)}, same)};
  for (const double density : {1.0, 0.1}) {
    const std::string dy = inexact({4, 14, 14, 64}, density);
    fetches.push_back(
        net.Op("Conv2DBackpropInput", {net.Input(SizesOf(images)), inexact(filter), dy}, same));
    fetches.push_back(
        net.Op("Conv2DBackpropFilter", {inexact(images), net.Input(SizesOf(filter)), dy}, same));
  }
  const Shape few = {21, 12, 12, 6};
  const Shape small = {5, 5, 6, 16};
  const std::string dy = inexact({21, 12, 12, 16});
  const std::string product =
      net.Op("MatMul", {inexact({700, 90}), inexact({700, 130})}, {{"transpose_a", true}});
  fetches.insert(
      fetches.end(),
      {net.Op("Conv2D", {inexact(few), inexact(small)}, same),
       net.Op("Conv2DBackpropInput", {net.Input(SizesOf(few)), inexact(small), dy}, same),
       net.Op("Conv2DBackpropFilter", {inexact(few), net.Input(SizesOf(small)), dy}, same),
       net.Op("MatMul", {inexact({7, 333}), inexact({50, 333})}, {{"transpose_b", true}}),
       net.Op("MatMul", {inexact({10, 300}, 0.3), inexact({300, 200})}),
       net.Op("Sub",
              {inexact({90, 130}), net.Op("Mul", {net.Input(Tensor::Scalar(0.3F)), product})})});
  const std::vector<Tensor> results = Must(net.Run(fetches, {}));
  const bool same_bits = results == Must(net.Run(fetches, {.threads = 3}));
  CHECK(same_bits);

  // The suite runs with AVX-512, where the processor has it, and again with AVX2.
  if (!NumericsClass().starts_with("AVX2-")) return;
  Digester digester;
  for (const Tensor& result : results) {
    digester.AddText({reinterpret_cast<const char*>(result.bytes()), result.byte_size()});
  }
  CHECK(digester.Finish().ToString().substr(0, 16) == "ccb2f8c988d3a5c1");
}

TEST_CASE("windows that cannot be had are refused by name", "[nn]") {
  std::mt19937 random(4);
  const auto convolve = [&](Attrs attrs) {
    Network net;
    attrs.insert({{"strides", Sizes{1, 1, 1, 1}}, {"padding", "VALID"}});
    const Names inputs = {net.Input(SmallNumbers({1, 3, 3, 2}, random)),
                          net.Input(SmallNumbers({3, 3, 2, 2}, random))};
    return net.Run({net.Op("Conv2D", inputs, attrs)}, {});
  };
  constexpr int64_t kHuge = 1'000'000'000;
  CHECK_ERROR(convolve({{"data_format", "HWNC"}}), kInvalidArgument, "data_format", "'HWNC'");
  CHECK_ERROR(convolve({{"strides", Sizes{1, kHuge * kHuge, 1, 1}}}), kInvalidArgument, "strides");
  CHECK_ERROR(convolve({{"dilations", Sizes{1, kHuge, 1, 1}}}), kInvalidArgument, "spans");
  CHECK_ERROR(convolve({{"padding", "EXPLICIT"},
                        {"explicit_paddings", Sizes{0, 0, kHuge, 0, kHuge, 0, 0, 0}}}),
              kResourceExhausted, "above the limit");
}

}  // namespace
}  // namespace muster::testing
