// What TensorFlow's answers cannot pin down: accuracy, repeatable bits, and the reuse of buffers.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "muster/base/support/subnormals.h"
#include "muster/engine/support/engine.h"
#include "muster/kernels/internal/families.h"
#include "muster/kernels/math/elementwise.h"
#include "muster/kernels/math/float_rows.h"
#include "muster/kernels/reductions/reducer.h"
#include "muster/kernels/standard_ops.h"
#include "tests/support/status.h"

namespace muster::internal {
namespace {

using testing::Must;

struct RowFunction {
  const char* name;
  void (*row)(const float*, float*, int64_t);
  double (*exact)(double);
};

const RowFunction kRowFunctions[] = {
    {"exp", ExpRow, [](double x) { return std::exp(x); }},
    {"log", LogRow, [](double x) { return std::log(x); }},
    {"log1p", Log1pRow, [](double x) { return std::log1p(x); }},
    {"erf", ErfRow, [](double x) { return std::erf(x); }},
    {"tanh", TanhRow, [](double x) { return std::tanh(x); }},
    {"sigmoid", SigmoidRow, [](double x) { return 1 / (1 + std::exp(-x)); }},
};

// Floats of every sign and exponent, with NaNs and subnormals among them.
std::vector<float> SampleOfAllFloats(uint32_t stride) {
  std::vector<float> sample = {INFINITY, -INFINITY, -0.0F, 1};
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += stride) {
    sample.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  return sample;
}

// In units of the last place. A result below the normal range may be 0.
double RoundingError(float actual, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(actual) || std::isnan(exact)) {
    return std::isnan(actual) && std::isnan(exact) ? 0 : INFINITY;
  }
  if (actual == rounded || (actual == 0 && !std::isnormal(rounded) && std::isfinite(rounded))) {
    return 0;
  }
  if (!std::isfinite(rounded)) return INFINITY;
  return std::abs(actual - exact) /
         (std::nextafter(std::abs(rounded), INFINITY) - std::abs(rounded));
}

TEST_CASE("vectorised functions are within 4 units in the last place") {
  const std::vector<float> x = SampleOfAllFloats(16381);
  std::vector<float> y(x.size());
  for (const RowFunction& function : kRowFunctions) {
    function.row(x.data(), y.data(), std::ssize(x));
    double worst = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      worst = std::max(worst, RoundingError(y[i], function.exact(x[i])));
    }
    INFO(function.name);
    CHECK(worst <= 4);
  }
}

TEST_CASE("a vectorised function gives an element the bits that it gets alone") {
  const std::vector<float> x = SampleOfAllFloats(400009);
  std::vector<float> y(x.size());
  for (const RowFunction& function : kRowFunctions) {
    function.row(x.data(), y.data(), std::ssize(x));
    int differing = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      float alone = 0;
      function.row(&x[i], &alone, 1);
      const bool same = std::bit_cast<uint32_t>(alone) == std::bit_cast<uint32_t>(y[i]);
      differing += same || (std::isnan(alone) && std::isnan(y[i])) ? 0 : 1;
    }
    INFO(function.name);
    CHECK(differing == 0);
  }
}

TEST_CASE("dividing many floats by one gives the bits of each division") {
  const BinaryRow divide = FindBinaryOp("RealDiv")->loops[DType::kFloat32].row;
  const std::vector<float> x = SampleOfAllFloats(400009);
  std::vector<float> divisors = SampleOfAllFloats(20000003);
  divisors.insert(divisors.end(), {3, 6, 127.5F, 255, 0x1.fffffep0F, 0x1.fffffep127F, 0x1p-126F});
  const bool flushing = GENERATE(true, false);
  const FlushSubnormals flush(flushing);
  std::vector<float> y(x.size());
  int differing = 0;
  for (const float& divisor : divisors) {
    divide(x.data(), 1, &divisor, 0, y.data(), std::ssize(x));
    for (size_t i = 0; i < x.size(); ++i) {
      const float alone = x[i] / divisor;
      const bool same = std::bit_cast<uint32_t>(alone) == std::bit_cast<uint32_t>(y[i]);
      differing += same || (std::isnan(alone) && std::isnan(y[i])) ? 0 : 1;
    }
  }
  CHECK(differing == 0);
}

TEST_CASE("a long float32 sum stays accurate along either axis") {
  constexpr int64_t kLength = 500'000;
  const Tensor x = Tensor::Vector<float>(std::vector<float>(2 * kLength, 0.1F));
  const Reducer& sum = *Must(Reducer::Find(Reduction::kSum, DType::kFloat32));
  for (const AxisSplit split : {AxisSplit{2, kLength, 1}, AxisSplit{1, kLength, 2}}) {
    const Tensor totals = Must(ReduceMiddle(sum, x, split, {2}));
    for (const float total : totals.values<float>()) {
      CHECK(total == Approx(0.1 * kLength).epsilon(2e-6));
    }
  }
}

TEST_CASE("an elementwise op writes over an operand only if nothing else holds it") {
  const BinaryOp& subtract = *FindBinaryOp("Sub");
  const Tensor shared = Tensor::Vector<float>({1, 2, 3, 4, 5});
  Tensor owned = Must(Apply(subtract, shared, Tensor::Scalar(1.0F)));
  const std::byte* const buffer = owned.bytes();
  CHECK(buffer != shared.bytes());

  const Tensor result = Must(Apply(subtract, shared, std::move(owned)));
  CHECK(result.bytes() == buffer);
  CHECK(result == Tensor::Vector<float>({1, 1, 1, 1, 1}));
  CHECK(shared == Tensor::Vector<float>({1, 2, 3, 4, 5}));
}

TEST_CASE("elementwise ops name what is wrong with their operands") {
  const BinaryOp& add = *FindBinaryOp("AddV2");
  const Tensor handle = Tensor::Resource(std::make_shared<Object>());
  CHECK_ERROR(Apply(add, handle, handle), kInvalidArgument, "resource");
  CHECK_ERROR(Apply(add, Tensor::Scalar(1), Tensor::Scalar(1.0F)), kInvalidArgument, "int32",
              "float32");
  CHECK_ERROR(Apply(add, Tensor::Vector({1, 2}), Tensor::Vector({1, 2, 3})), kInvalidArgument,
              "[2]", "[3]");
  CHECK_ERROR(Cast(Tensor::Scalar(1), static_cast<DType>(200)), kUnimplemented, "cannot cast");

  constexpr int64_t kHuge = int64_t{1} << 40;
  CHECK_ERROR(Apply(add, Must(Tensor::Zeros(DType::kFloat32, {0, kHuge, 1})),
                    Must(Tensor::Zeros(DType::kFloat32, {0, 1, kHuge}))),
              kResourceExhausted, "limit");
}

// Small values, or all of one that is far too large; of any dtype, though mostly a likely one.
Tensor ArbitraryTensor(DType likely, std::mt19937& random) {
  static const std::vector<Shape> kShapes = {
      {},     {},     {},     {0},       {1},
      {2},    {2},    {3},    {2, 3},    {3, 2},
      {0, 2}, {2, 0}, {2, 1}, {2, 1, 3}, {int64_t{1} << 40, 0}};
  const std::array dtypes = {likely, likely, DType::kInt32, DType::kInt64,
                             kValueDTypes[random() % kValueDTypes.size()]};
  const DType dtype = dtypes[random() % dtypes.size()];
  const Shape& shape = kShapes[random() % kShapes.size()];
  if (random() % 40 == 0) return Tensor::Variant(std::make_shared<Object>());
  if (dtype == DType::kString) return Must(Tensor::Zeros(dtype, shape));
  Tensor values = Must(Tensor::Allocate(DType::kInt64, shape));
  const bool huge = dtype == DType::kInt64 && random() % 5 == 0;
  const int64_t lowest = IsUnsignedInteger(dtype) ? 0 : -1;  // Wrapped, it would ask for gigabytes.
  for (int64_t& value : values.mutable_values<int64_t>()) {
    value =
        huge ? std::numeric_limits<int64_t>::max() : lowest + static_cast<int64_t>(random() % 5);
  }
  return Must(Cast(std::move(values), dtype));
}

TEST_CASE("math ops answer or refuse inputs of any dtype and shape") {
  OpTable math;
  AddMathOps(math);
  AddReductionOps(math);
  Engine engine({.ops = StandardOps()});
  const CancelToken never;
  RunContext run(engine, never, RandomKey());
  std::map<std::string, Attrs> required = {{"Bitcast", {{"type", DType::kInt16}}},
                                           {"Bucketize", {{"boundaries", Attr()}}},
                                           {"Cast", {{"DstT", DType::kInt8}}}};
  std::mt19937 random(1);
  for (const std::string& op : math.Names()) {
    std::vector<Node> nodes;
    std::vector<std::string> feeds;
    for (const Op::Argument& input : math.Find(op)->inputs) {
      nodes.push_back({feeds.emplace_back(input.name), "Placeholder"});
    }
    nodes.push_back({"node", op, feeds, required[op]});
    const auto plan = Must(engine.Compile(Graph(nodes), {feeds, {"node"}}));
    std::set<absl::StatusCode> codes;
    for (int attempt = 0; attempt < 1000; ++attempt) {
      const DType likely = kValueDTypes[random() % kValueDTypes.size()];
      std::vector<Tensor> arguments(feeds.size());
      std::ranges::generate(arguments, [&] { return ArbitraryTensor(likely, random); });
      Tensor result;
      codes.insert(plan->Run(run, arguments, {&result, 1}).code());
    }
    for (const absl::StatusCode expected :
         {absl::StatusCode::kOk, absl::StatusCode::kInvalidArgument,
          absl::StatusCode::kResourceExhausted, absl::StatusCode::kUnimplemented}) {
      codes.erase(expected);
    }
    INFO(op);
    CHECK(codes.empty());
  }
}

}  // namespace
}  // namespace muster::internal
