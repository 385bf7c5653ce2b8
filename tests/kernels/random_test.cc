// What TensorFlow cannot pin down about the stateful random ops: their distributions, and that
// their draws are independent.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <numbers>
#include <numeric>
#include <string>
#include <vector>

#include "muster/kernels/support/cast.h"
#include "tests/kernels/graph_script.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

constexpr int kSamples = 20000;

using Cdf = std::function<double(double)>;

struct Distribution {
  std::string op;
  std::vector<Tensor> inputs;
  Attrs attrs;
  Cdf cdf;
};

double NormalCdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

double TruncatedNormalCdf(double x) {
  return (NormalCdf(std::clamp(x, -2.0, 2.0)) - NormalCdf(-2)) / (NormalCdf(2) - NormalCdf(-2));
}

Cdf PoissonCdf(double rate) {
  return [rate](double x) {
    double total = 0;
    double mass = std::exp(-rate);
    for (int k = 0; k <= x; mass *= rate / ++k) total += mass;
    return total;
  };
}

std::vector<Distribution> Distributions() {
  const Tensor shape = Tensor::Vector({kSamples});
  const Cdf uniform = [](double x) { return std::clamp(x, 0.0, 1.0); };
  const Tensor classes = *Tensor::Vector<int64_t>({0}).Reshaped({1, 1});
  const Attrs candidates = {
      {"num_true", 1}, {"num_sampled", kSamples}, {"unique", false}, {"range_max", 3}};
  Attrs unigrams = candidates;
  unigrams["unigrams"] = std::vector{1.0F, 3.0F, 4.0F};
  const Tensor logits = *Tensor::Vector({0.0, std::log(3.0), std::log(4.0)}).Reshaped({1, 3});
  return {
      {"RandomUniform", {shape}, {{"dtype", DType::kFloat32}}, uniform},
      {"RandomUniform", {shape}, {{"dtype", DType::kFloat64}}, uniform},
      {"RandomStandardNormal", {shape}, {{"dtype", DType::kFloat32}}, NormalCdf},
      {"TruncatedNormal", {shape}, {{"dtype", DType::kFloat64}}, TruncatedNormalCdf},
      {"RandomUniformInt",
       {shape, Tensor::Scalar(-3), Tensor::Scalar(7)},
       {},
       [](double x) { return std::clamp((std::floor(x) + 4) / 10, 0.0, 1.0); }},
      {"RandomPoissonV2", {shape, Tensor::Scalar(2.5)}, {}, PoissonCdf(2.5)},
      {"RandomPoissonV2", {shape, Tensor::Scalar(40.0)}, {}, PoissonCdf(40)},
      {"RandomGamma",
       {shape, Tensor::Scalar(0.5)},
       {},
       [](double x) { return std::erf(std::sqrt(std::max(x, 0.0))); }},
      {"RandomGamma",
       {shape, Tensor::Scalar(2.0)},
       {},
       [](double x) { return 1 - (1 + x) * std::exp(-x); }},
      {"UniformCandidateSampler",
       {classes},
       candidates,
       [](double x) { return (std::floor(x) + 1) / 3; }},
      {"LogUniformCandidateSampler",
       {classes},
       candidates,
       [](double x) { return std::log(std::floor(x) + 2) / std::log(4); }},
      {"FixedUnigramCandidateSampler",
       {classes},
       unigrams,
       [](double x) { return x < 1   ? 0.125
                             : x < 2 ? 0.5
                                     : 1; }},
      {"Multinomial",
       {logits, Tensor::Scalar(kSamples)},
       {},
       [](double x) {
         return x < 0 ? 0 : x < 1 ? 0.125 : x < 2 ? 0.5 : 1;
       }},
  };
}

// The samples of two equal nodes in one call.
std::array<std::vector<double>, 2> DrawTwice(const Distribution& distribution,
                                             const RandomKey& key) {
  GraphScript script;
  const std::string first = script.Add(distribution.op, distribution.inputs, distribution.attrs);
  const std::string second = script.Add(distribution.op, distribution.inputs, distribution.attrs);
  const std::vector<Tensor> results = Must(script.Run({first, second}, key));
  std::array<std::vector<double>, 2> samples;
  for (size_t i = 0; i < samples.size(); ++i) {
    const Tensor wide = Must(internal::Cast(results[i], DType::kFloat64));
    samples[i].assign(wide.data<double>(), wide.data<double>() + wide.size());
  }
  return samples;
}

// Kolmogorov's statistic, taken after each distinct sample.
double LargestGap(std::vector<double> samples, const Cdf& cdf) {
  std::ranges::sort(samples);
  double gap = 0;
  for (size_t i = 1; i <= samples.size(); ++i) {
    if (i < samples.size() && samples[i] == samples[i - 1]) continue;
    gap = std::max(gap, std::abs(static_cast<double>(i) / kSamples - cdf(samples[i - 1])));
  }
  return gap;
}

double Correlation(std::vector<double> a, std::vector<double> b) {
  for (std::vector<double>* const samples : {&a, &b}) {
    const double mean = std::reduce(samples->begin(), samples->end()) / kSamples;
    for (double& sample : *samples) sample -= mean;
  }
  const auto dot = [](const auto& x, const auto& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  return dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
}

TEST_CASE("random ops follow their distributions, and draw independently", "[random]") {
  const double noise = 1 / std::sqrt(kSamples);
  const RandomKey key = RandomKey::FromSeed(1);
  for (const Distribution& distribution : Distributions()) {
    CAPTURE(distribution.op, distribution.inputs.back().ToString());
    const auto [samples, other_node] = DrawTwice(distribution, key);
    REQUIRE(samples.size() == kSamples);
    CHECK(LargestGap(samples, distribution.cdf) < 2 * noise);
    CHECK((DrawTwice(distribution, key)[0] == samples));

    Distribution seeded = distribution;
    seeded.attrs["seed2"] = 5;
    std::vector<double> neighbours = samples;
    std::ranges::rotate(neighbours, neighbours.begin() + 1);
    const std::map<std::string, std::vector<double>> others = {
        {"the next sample", neighbours},
        {"another node", other_node},
        {"another seed attribute", DrawTwice(seeded, key)[0]},
        {"another client", DrawTwice(distribution, key.Derive(1))[0]},
        {"another round", DrawTwice(distribution, RandomKey::FromSeed(1, 1))[0]}};
    for (const auto& [source, other] : others) {
      CAPTURE(source);
      CHECK(std::abs(Correlation(samples, other)) < 4 * noise);
    }
  }
}

TEST_CASE("shuffles give every order equally often", "[random]") {
  constexpr int kShuffles = 1200;
  constexpr double kExpected = kShuffles / 6.0;
  const Tensor items = Tensor::Vector({1, 2, 3});
  const Attrs queue_attrs = {{"component_types", std::vector{DType::kInt32}},
                             {"shapes", std::vector{PartialShape()}}};
  const bool through_queue = GENERATE(false, true);
  GraphScript script;
  const std::string queue = script.Add("RandomShuffleQueueV2", {}, queue_attrs);
  std::vector<std::string> shuffles;
  for (int i = 0; i < kShuffles; ++i) {
    if (through_queue) {
      script.AddOn(queue, "QueueEnqueueManyV2", {items},
                   {{"Tcomponents", std::vector{DType::kInt32}}});
    }
    shuffles.push_back(through_queue
                           ? script.AddOn(queue, "QueueDequeueManyV2", {Tensor::Scalar(3)},
                                          {{"component_types", std::vector{DType::kInt32}}})
                           : script.Add("RandomShuffle", {items}));
  }
  std::map<std::string, int> counts;
  for (const Tensor& order : Must(script.Run(shuffles))) ++counts[order.ToString()];
  CHECK(counts.size() == 6);
  for (const auto& [order, count] : counts) {
    CAPTURE(order);
    CHECK(std::abs(count - kExpected) < 4 * std::sqrt(kExpected));
  }
}

TEST_CASE("a Poisson rate that no sample could have is refused", "[random]") {
  const double rate = GENERATE(as<double>(), NAN, INFINITY, 1e10);
  GraphScript script;
  const std::string draw = script.Add(
      "RandomPoissonV2", {Tensor::Vector({1}), Tensor::Scalar(rate)}, {{"dtype", DType::kInt32}});
  CHECK_ERROR(script.Run({draw}), kInvalidArgument, "rate");
}

}  // namespace
}  // namespace muster::testing
