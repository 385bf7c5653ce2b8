#include "muster/privacy/support/masking/encoding.h"

#include <cmath>
#include <complex>
#include <limits>
#include <random>

#include "tests/support/status.h"

namespace muster::testing {
namespace {

using internal::SumEncoding;

// Too many for an exact field each.
constexpr int kLarge = 120'000;

Tensor Encoded(const SumEncoding& encoding, Tensor term, const internal::Scale& scale) {
  internal::Masks none;
  std::vector<Tensor> terms;
  terms.push_back(std::move(term));
  return Must(encoding.Encode(std::move(terms), scale, none))[0];
}

// Encodes each site's tensor, adds up the integers, and decodes.
absl::StatusOr<Tensor> SumOf(const std::vector<Tensor>& terms, uint64_t modulus = 0) {
  const SumEncoding encoding =
      Must(SumEncoding::For({{terms[0].dtype(), terms[0].shape(), modulus}}));
  internal::Scale scale = {Must(encoding.Measure({&terms[0], 1})), static_cast<int>(terms.size())};
  for (const Tensor& term : terms) {
    scale.exponents = std::max(scale.exponents, Must(encoding.Measure({&term, 1})));
  }
  internal::Masks none;
  internal::Integers sum = Must(encoding.Zeros());
  for (const Tensor& term : terms) {
    REQUIRE(encoding.Add(Must(encoding.Encode({term}, scale, none)), sum));
  }
  return Must(encoding.Decode(std::move(sum), scale, scale.sites, none))[0];
}

template <typename T>
T SumOfScalars(const std::vector<T>& terms) {
  std::vector<Tensor> tensors;
  for (const T& term : terms) tensors.push_back(Tensor::Scalar(term));
  return Must(SumOf(tensors)).scalar<T>();
}

TEMPLATE_TEST_CASE("Integers are summed exactly, or not at all", "", int8_t, uint16_t, int32_t,
                   int64_t, uint64_t) {
  constexpr TestType kLeast = std::numeric_limits<TestType>::min();
  constexpr TestType kMost = std::numeric_limits<TestType>::max();
  CHECK(SumOfScalars<TestType>({kMost - 3, 1, 2}) == kMost);
  CHECK(SumOfScalars<TestType>({kLeast, 0, 0}) == kLeast);
  const std::vector<Tensor> full(255, Tensor::Vector<TestType>({kMost, 0}));
  CHECK_ERROR(SumOf(full), kOutOfRange, "does not fit");
  if constexpr (std::is_signed_v<TestType>) {
    CHECK(SumOfScalars<TestType>({kMost, kMost, kLeast, kLeast}) == -2);
    CHECK_ERROR(SumOf({Tensor::Scalar(kLeast), Tensor::Scalar<TestType>(-1)}), kOutOfRange);
  }
}

TEST_CASE("A modular sum gives the residue, and hides how often it passed the modulus") {
  constexpr uint64_t kModulus = ~uint64_t{0};
  const std::vector<Tensor> terms(255, Tensor::Vector<uint64_t>({kModulus - 1, 1}));
  CHECK(Must(SumOf(terms, kModulus)) == Tensor::Vector<uint64_t>({kModulus - 255, 255}));

  const Tensor term = Tensor::Scalar<uint64_t>(3);
  const SumEncoding encoding = Must(SumEncoding::For({{DType::kUInt64, {}, 5}}));
  CHECK(Encoded(encoding, term, {{}, 3}) != Encoded(encoding, term, {{}, 3}));
}

TEMPLATE_TEST_CASE("Small floating tensors are summed exactly, and rounded once", "", float,
                   double) {
  using Limits = std::numeric_limits<TestType>;
  constexpr TestType kMost = Limits::max();
  constexpr TestType kTiny = Limits::denorm_min();
  constexpr TestType kInfinity = Limits::infinity();
  CHECK(SumOfScalars<TestType>({kMost, kTiny, kMost, -kMost, -kMost}) == kTiny);
  CHECK(SumOfScalars<TestType>({1, Limits::epsilon() / 2}) == 1);
  CHECK(SumOfScalars<TestType>({1, Limits::epsilon() / 2, kTiny}) == 1 + Limits::epsilon());
  CHECK(SumOfScalars(std::vector<TestType>(255, kMost)) == kInfinity);
  CHECK(SumOfScalars(std::vector<TestType>(255, -kMost)) == -kInfinity);
  CHECK(SumOfScalars<TestType>({1, -kInfinity, 2}) == -kInfinity);
  CHECK(std::isnan(SumOfScalars<TestType>({kInfinity, -kInfinity, 0})));
  CHECK(std::isnan(SumOfScalars<TestType>({1, Limits::quiet_NaN(), 0})));

  // The processor also rounds the sum of two numbers once.
  std::mt19937_64 random(1);
  std::uniform_int_distribution exponents(Limits::min_exponent - 30, Limits::max_exponent - 70);
  std::normal_distribution<TestType> normal;
  std::vector<TestType> a, b, expected;
  for (int i = 0; i < 2000; ++i) {
    const int exponent = exponents(random);
    a.push_back(std::ldexp(normal(random), exponent));
    b.push_back(std::ldexp(normal(random), exponent + i % 60));
    expected.push_back(a.back() + b.back());
  }
  const Tensor sum = Must(SumOf({Tensor::Vector<TestType>(a), Tensor::Vector<TestType>(b)}));
  CHECK(std::ranges::equal(sum.values<TestType>(), expected));
}

TEST_CASE("Narrow floats and complex numbers are summed too") {
  CHECK(static_cast<float>(SumOfScalars<Float16>({Float16(2048), Float16(1), Float16(1)})) == 2050);
  CHECK(static_cast<float>(SumOfScalars<BFloat16>({BFloat16(-3), BFloat16(0.5)})) == -2.5);
  CHECK(SumOfScalars<std::complex<float>>({{1, 2}, {3, -5}}) == std::complex<float>(4, -3));
  CHECK_ERROR(SumEncoding::For({{DType::kString, {2}}}), kInvalidArgument, "cannot add up");
}

TEMPLATE_TEST_CASE("Large floating tensors keep the stated error at any scale", "", float, double) {
  const int sites = GENERATE(3, 8);
  const double scale = GENERATE(1e-30, 1e30);
  std::mt19937_64 random(sites);
  std::uniform_real_distribution<double> uniform(-1, 1);
  std::vector<Tensor> terms;
  std::vector<long double> exact(kLarge);
  for (int site = 0; site < sites; ++site) {
    std::vector<TestType> values(kLarge);
    // The sites' weights differ, and the first elements are at both ends of the range.
    for (TestType& value : values) value = uniform(random) * scale / (1 + 100 * site);
    values[0] = scale;
    values[1] = -scale;
    for (int i = 0; i < kLarge; ++i) exact[i] += values[i];
    terms.push_back(Tensor::Vector<TestType>(values));
  }
  const Tensor sum = Must(SumOf(terms));
  const double stated = std::ldexp(sites * sites * scale, sizeof(TestType) == 4 ? -30 : -62);
  const double rounding = std::numeric_limits<TestType>::epsilon() / 2;
  int beyond = 0;
  for (int i = 0; i < kLarge; ++i) {
    beyond +=
        std::abs(sum.values<TestType>()[i] - exact[i]) > stated + rounding * std::abs(exact[i]);
  }
  CHECK(beyond == 0);
}

TEST_CASE("The fields of a large tensor hold the greatest sum of the most sites") {
  std::vector<float> values(kLarge);
  values[0] = std::nextafter(1.0F, 0.0F);
  values[2] = -values[0];
  const Tensor sum = Must(SumOf(std::vector(255, Tensor::Vector<float>(values))));
  CHECK(sum.Rows(0, 4) == Tensor::Vector<float>({255, 0, -255, 0}));
}

TEST_CASE("A large tensor is encoded in place, but only if it has no other owner") {
  const SumEncoding encoding = Must(SumEncoding::For({{DType::kFloat32, {kLarge}}}));
  const std::vector<float> values(kLarge, GENERATE(1.5F, INFINITY));
  Tensor term = Tensor::Vector<float>(values);
  const internal::Scale scale = {Must(encoding.Measure({&term, 1})), 3};
  const Tensor from_shared = Encoded(encoding, term, scale);
  CHECK(term == Tensor::Vector<float>(values));
  const std::byte* const place = term.bytes();
  const Tensor from_own = Encoded(encoding, std::move(term), scale);
  CHECK(from_own.bytes() == place);
  CHECK(from_own == from_shared);
}

TEST_CASE("A large tensor takes four bytes an element, and fails if it is not finite") {
  CHECK(Must(SumEncoding::For({{DType::kFloat32, {kLarge}}})).Zeros()->at(0).byte_size() ==
        4 * kLarge);
  std::vector<float> values(kLarge);
  const Tensor zeros = Tensor::Vector<float>(values);
  CHECK(Must(SumOf({zeros, zeros, zeros})) == zeros);
  values[7] = GENERATE(NAN, -INFINITY);
  CHECK_ERROR(SumOf({zeros, Tensor::Vector<float>(values), zeros}), kOutOfRange, "not finite");
}

}  // namespace
}  // namespace muster::testing
