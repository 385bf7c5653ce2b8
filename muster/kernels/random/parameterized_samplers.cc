// Poisson and gamma samples, for each element of a tensor of parameters.
#include <array>
#include <cmath>
#include <limits>

#include "muster/kernels/internal/arguments.h"
#include "muster/kernels/math/cast.h"
#include "muster/kernels/random/distributions.h"
#include "muster/kernels/random/streams.h"

namespace muster::internal {
namespace {

// The stretch of the stream that belongs to one sample. A block gives two variates of one kind, and
// TensorFlow uses the second of them first.
class Variates {
 public:
  explicit Variates(const Philox& stream) : stream_(stream) {}

  double Uniform() {
    return Next(uniforms_, [](const uint32_t* words) {
      return std::array{UnitDouble(words[0], words[1]), UnitDouble(words[2], words[3])};
    });
  }
  double Normal() { return Next(normals_, NormalDoubles); }

 private:
  struct Pair {
    std::array<double, 2> values{};
    int left = 0;
  };

  double Next(Pair& pair, std::array<double, 2> (*convert)(const uint32_t*)) {
    if (pair.left == 0) {
      Philox::Block block;
      stream_.Fill(block);
      pair = {convert(block.data()), 2};
    }
    return pair.values[--pair.left];
  }

  Philox stream_;
  Pair uniforms_;
  Pair normals_;
};

// Knuth's method, whose time grows with the rate.
double SmallPoisson(double rate, Variates& variates) {
  const double threshold = std::exp(-rate);
  double count = 0;
  for (double product = variates.Uniform(); product > threshold; product *= variates.Uniform()) {
    ++count;
  }
  return count;
}

// Transformed rejection with squeeze (Hörmann, 1993), with the paper's names and constants.
double LargePoisson(double rate, double largest, Variates& variates) {
  const double b = 0.931 + 2.53 * std::sqrt(rate);
  const double a = -0.059 + 0.02483 * b;
  const double inverse_alpha = 1.1239 + 1.1328 / (b - 3.4);
  const double squeeze = 0.9277 - 3.6224 / (b - 2);
  while (true) {
    const double u = variates.Uniform() - 0.5;
    const double v = variates.Uniform();
    const double us = 0.5 - std::abs(u);
    const double k = std::floor((2 * a / us + b) * u + rate + 0.43);
    if (k > largest) continue;
    if (us >= 0.07 && v <= squeeze) return k;
    if (k < 0 || (us < 0.013 && v > us)) continue;
    int sign = 0;
    const double log_mass = -rate + k * std::log(rate) - lgamma_r(k + 1, &sign);
    if (std::log(v * inverse_alpha / (a / (us * us) + b)) <= log_mass) return k;
  }
}

// Marsaglia and Tsang (2000), with the paper's names and constants.
double Gamma(double alpha, Variates& variates) {
  if (alpha == 1) return -std::log1p(-variates.Uniform());
  const double d = alpha + (alpha < 1 ? 2.0 / 3 : -1.0 / 3);
  const double c = 1.0 / 3 / std::sqrt(d);
  while (true) {
    const double x = variates.Normal();
    const double root = 1 + c * x;
    if (root <= 0) continue;
    const double v = root * root * root;
    const double u = variates.Uniform();
    if (u < 1 - 0.0331 * (x * x) * (x * x) ||
        std::log(u) < 0.5 * x * x + d * (1 - v + std::log(v))) {
      return alpha < 1 ? d * v * std::pow(variates.Uniform(), 1 / alpha) : d * v;
    }
  }
}

// A stateful op's shape input leaves out the parameters' axes, and a stateless op's has them.
absl::StatusOr<Shape> SampleShape(const Draw& draw, const Shape& parameters) {
  MUSTER_ASSIGN_OR_RETURN(Shape shape, ReadShape(draw.parameter(0), "shape"));
  if (draw.stateful) {
    shape.insert(shape.end(), parameters.begin(), parameters.end());
  } else if (shape.rank() < parameters.rank() ||
             shape.AxesFrom(shape.rank() - parameters.rank()) != parameters) {
    return InvalidArgument("the shape ", shape, " must end with the parameters' ", parameters);
  }
  return shape;
}

// `parameters` is float64.
absl::StatusOr<Tensor> SampleEach(const Draw& draw, const Tensor& parameters, DType dtype,
                                  absl::FunctionRef<double(double, Variates&)> sample) {
  constexpr uint64_t kBlocksPerSample = 256;
  MUSTER_ASSIGN_OR_RETURN(Shape shape, SampleShape(draw, parameters.shape()));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kFloat64, std::move(shape)));
  auto* const samples = out.mutable_data<double>();
  MUSTER_RETURN_IF_ERROR(ForEachTile(draw.context, out.size(), [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const int64_t parameter = i % parameters.size();
      const int64_t position = parameter * (out.size() / parameters.size()) + i / parameters.size();
      Variates variates(draw.stream.Skipped(position * kBlocksPerSample));
      samples[i] = sample(parameters.data<double>()[parameter], variates);
    }
  }));
  return Cast(std::move(out), dtype);
}

absl::StatusOr<double> LargestCount(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return 65504;
    case DType::kFloat32:
      return std::numeric_limits<float>::max();
    case DType::kFloat64:
      return std::numeric_limits<double>::max();
    case DType::kInt32:
      return std::numeric_limits<int32_t>::max();
    case DType::kInt64:
      return static_cast<double>(std::numeric_limits<int64_t>::max());
    default:
      return InvalidArgument("dtype ", dtype, " is not supported");
  }
}

absl::StatusOr<Tensor> SamplePoisson(const Draw& draw) {
  constexpr double kLargeRate = 10;
  MUSTER_ASSIGN_OR_RETURN(const double largest, LargestCount(draw.dtype));
  MUSTER_ASSIGN_OR_RETURN(const Tensor rates, Cast(draw.parameter(1), DType::kFloat64));
  // Rejection would never end for such a rate.
  for (const double rate : rates.values<double>()) {
    if (!(rate <= largest) && !(std::isinf(rate) && IsFloating(draw.dtype))) {
      return InvalidArgument("no ", draw.dtype, " sample can have the rate ", rate);
    }
  }
  return SampleEach(draw, rates, draw.dtype, [&](double rate, Variates& variates) {
    if (rate < kLargeRate) return SmallPoisson(rate, variates);
    return std::isinf(rate) ? rate : LargePoisson(rate, largest, variates);
  });
}

absl::StatusOr<Tensor> SampleGamma(const Draw& draw) {
  const DType dtype = draw.parameter(1).dtype();
  if (!IsFloating(dtype)) return InvalidArgument("dtype ", dtype, " is not supported");
  MUSTER_ASSIGN_OR_RETURN(const Tensor alphas, Cast(draw.parameter(1), DType::kFloat64));
  return SampleEach(draw, alphas, dtype, Gamma);
}

}  // namespace

void AddParameterizedSamplerOps(OpTable& ops) {
  constexpr DTypeAttr kCounts = {.fallback = DType::kInt64};
  AddRandomOp(ops, "RandomPoissonV2", "shape, rate", SamplePoisson, kCounts);
  AddRandomOp(ops, "StatelessRandomPoisson", "shape, seed, lam", SamplePoisson, kCounts);
  AddRandomOp(ops, "RandomGamma", "shape, alpha", SampleGamma);
  AddRandomOp(ops, "StatelessRandomGammaV2", "shape, seed, alpha", SampleGamma);
  AddRandomOp(ops, "StatelessRandomGammaV3", "shape, key, counter, alg, alpha", SampleGamma);
}

}  // namespace muster::internal
