// Poisson, binomial and gamma samples, for each element of a tensor of parameters.
#include <array>
#include <cmath>
#include <limits>

#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/internal/broadcast.h"
#include "muster/kernels/random/distributions.h"
#include "muster/kernels/random/streams.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/cast.h"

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

// Counts the geometric waits for a success that fit into the trials.
double SmallBinomial(double trials, double chance, Variates& variates) {
  const auto wait = [&] { return std::ceil(std::log(variates.Uniform()) / std::log1p(-chance)); };
  double successes = 0;
  for (double used = wait(); used <= trials; used += wait()) ++successes;
  return successes;
}

// Transformed rejection with squeeze (Hörmann, 1993), with the paper's names and constants.
double LargeBinomial(double n, double p, Variates& variates) {
  const double spq = std::sqrt(n * p * (1 - p));
  const double b = 1.15 + 2.53 * spq;
  const double a = -0.0873 + 0.0248 * b + 0.01 * p;
  const auto log_mass = [&](double k) {
    int sign = 0;
    return k * std::log(p / (1 - p)) - lgamma_r(k + 1, &sign) - lgamma_r(n - k + 1, &sign);
  };
  while (true) {
    const double u = variates.Uniform() - 0.5;
    const double v = variates.Uniform();
    const double us = 0.5 - std::abs(u);
    const double k = std::floor((2 * a / us + b) * u + (n * p + 0.5));
    if (us >= 0.07 && v <= 0.92 - 4.2 / b) return k;
    if (k < 0 || k > n) continue;
    const double height = v * (2.83 + 5.1 / b) * spq / (a / (us * us) + b);
    if (std::log(height) <= log_mass(k) - log_mass(std::floor((n + 1) * p))) return k;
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

// `sample` is given the index of its parameters, and its place in TensorFlow's order of drawing.
absl::StatusOr<Tensor> SampleInOrder(const Draw& draw, const Tensor& parameters, DType dtype,
                                     absl::FunctionRef<double(int64_t, int64_t)> sample) {
  MUSTER_ASSIGN_OR_RETURN(Shape shape, SampleShape(draw, parameters.shape()));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kFloat64, std::move(shape)));
  auto* const samples = out.mutable_data<double>();
  MUSTER_RETURN_IF_ERROR(ForEachTile(draw.context, out.size(), [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const int64_t parameter = i % parameters.size();
      samples[i] =
          sample(parameter, parameter * (out.size() / parameters.size()) + i / parameters.size());
    }
  }));
  return Cast(std::move(out), dtype);
}

// `parameters` is float64.
absl::StatusOr<Tensor> SampleEach(const Draw& draw, const Tensor& parameters, DType dtype,
                                  absl::FunctionRef<double(double, Variates&)> sample) {
  return SampleInOrder(draw, parameters, dtype, [&](int64_t parameter, int64_t position) {
    Variates variates(draw.stream.Skipped(position * kBlocksPerSample));
    return sample(parameters.data<double>()[parameter], variates);
  });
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

// TensorFlow chooses its method by arithmetic in the parameters' dtype.
double Binomial(double trials, double chance, DType dtype, const Philox& stream, int64_t position) {
  constexpr double kLargeMean = 10;
  constexpr uint64_t kBlocksPerSmallSample = 42;
  const auto rounded = [&](double x) -> double {
    if (dtype == DType::kFloat64) return x;
    return dtype == DType::kFloat16 ? static_cast<float>(Float16(static_cast<float>(x)))
                                    : static_cast<float>(x);
  };
  if (trials <= 0 || chance <= 0) return 0;
  if (chance >= 1) return trials;
  if (!std::isfinite(trials * chance)) return trials * chance;
  const double rarer = chance <= 0.5 ? chance : rounded(1 - chance);
  const bool large = rounded(trials * rarer) >= kLargeMean;
  Variates variates(stream.Skipped(position * (large ? kBlocksPerSample : kBlocksPerSmallSample)));
  const double count = (large ? LargeBinomial : SmallBinomial)(trials, rarer, variates);
  return chance <= 0.5 ? count : trials - count;
}

absl::StatusOr<Tensor> SampleBinomial(const Draw& draw) {
  const DType dtype = draw.parameter(1).dtype();
  MUSTER_RETURN_IF_ERROR(LargestCount(draw.dtype).status());
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(draw.parameter(1), draw.parameter(2)));
  if (!IsFloating(dtype)) return InvalidArgument("dtype ", dtype, " is not supported");
  MUSTER_ASSIGN_OR_RETURN(const Shape shape,
                          BroadcastShapes(draw.parameter(1).shape(), draw.parameter(2).shape()));
  const auto stretched = [&](const Tensor& parameter) -> absl::StatusOr<Tensor> {
    MUSTER_ASSIGN_OR_RETURN(const Tensor wide, Cast(parameter, DType::kFloat64));
    MUSTER_ASSIGN_OR_RETURN(const Layout layout, StretchedLayout(wide.shape(), shape));
    return ReadBox(shape, wide, layout, shape);
  };
  MUSTER_ASSIGN_OR_RETURN(const Tensor trials, stretched(draw.parameter(1)));
  MUSTER_ASSIGN_OR_RETURN(const Tensor chances, stretched(draw.parameter(2)));
  return SampleInOrder(draw, trials, draw.dtype, [&](int64_t i, int64_t position) {
    return Binomial(trials.data<double>()[i], chances.data<double>()[i], dtype, draw.stream,
                    position);
  });
}

// Moves a tf.random.Generator on as far as TensorFlow does.
absl::Status BinomialFromGenerator(KernelContext& context, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(2), "shape"));
  MUSTER_ASSIGN_OR_RETURN(const Shape parameters,
                          BroadcastShapes(context.input(3).shape(), context.input(4).shape()));
  const uint64_t reserved = 50 * (static_cast<uint64_t>(*shape.ElementCount()) +
                                  3 * static_cast<uint64_t>(parameters.ElementCount().value_or(0)));
  MUSTER_ASSIGN_OR_RETURN(const Philox stream,
                          TakeFromGenerator(context.input(0), context.input(1), reserved));
  return SetResult(
      context,
      SampleBinomial({.context = context, .stream = stream, .dtype = dtype, .stream_inputs = 2}));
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
  AddRandomOp(ops, "StatelessRandomBinomial", "shape, seed, counts, probs", SampleBinomial,
              kCounts);
  ops.Add("StatefulRandomBinomial", "resource, algorithm, shape, counts, probs -> output",
          WithAttr(BinomialFromGenerator, "dtype", DType::kInt64),
          {.effect = OpEffect::kStateful,
           .duration = OpDuration::kBrief,
           .shape_inputs = {2},
           .expands = true});
  AddRandomOp(ops, "RandomGamma", "shape, alpha", SampleGamma);
  AddRandomOp(ops, "StatelessRandomGammaV2", "shape, seed, alpha", SampleGamma);
  AddRandomOp(ops, "StatelessRandomGammaV3", "shape, key, counter, alg, alpha", SampleGamma);
}

}  // namespace muster::internal
