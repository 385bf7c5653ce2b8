// Each primitive against the CPU's kernels. Values of one size share a program, and so a kernel,
// since it is compiling that takes the time.
#include <cmath>
#include <limits>

#include "muster/base/text.h"
#include "tests/gpu/twin_program.h"
#include "tests/support/status.h"

namespace muster::gpu {
namespace {

using enum Function;
using testing::Integers;
using testing::Must;
using testing::OnCpu;
using testing::Twin;
using testing::TwinProgram;

using Cases = std::vector<std::pair<Function, std::string>>;

Twin Fixed(const std::vector<int64_t>& values) { return TwinProgram::Fixed(Integers(values)); }
Twin FixedScalar(int64_t value) { return TwinProgram::Fixed(Tensor::Scalar(value)); }

Tensor As(DType dtype, const Tensor& x) { return OnCpu("Cast", {x}, {{"DstT", dtype}}); }

Twin EachGets(TwinProgram& p, const Tensor& x) { return p.Given({x, x, x}); }

// Every pair of the values.
std::pair<Twin, Twin> AllPairs(TwinProgram& p, const Tensor& a, const Tensor& b) {
  const Tensor shape = Integers({a.size(), b.size()});
  return {EachGets(p, OnCpu("BroadcastTo", {Must(a.Reshaped({a.size(), 1})), shape})),
          EachGets(p, OnCpu("BroadcastTo", {b, shape}))};
}

void ExpectAll(TwinProgram& p, const Cases& cases, const std::vector<Twin>& operands,
               double tolerance = 0) {
  for (const auto& [function, op] : cases) {
    const NodeId id = p.Apply(function, {operands.begin(), operands.end()});
    p.Expect(p.Pair(id, op, operands), Concat(op, " of ", p.dtype(operands.back())), tolerance);
  }
}

const Cases kComparisons = {{kEqual, "Equal"}, {kLess, "Less"}, {kLessEqual, "LessEqual"}};

TEST_CASE("Functions of floats agree with the CPU's, on infinities and NaN too", "[primitives]") {
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  const Tensor values = As(dtype, Tensor::Vector<double>({-INFINITY, -20, -2.5, -1, -0.3, 0, 1e-4,
                                                          0.5, 1, 1.5, 7.25, INFINITY, NAN}));
  TwinProgram p;
  const auto [a, b] = AllPairs(p, values, values);
  const double close = dtype == DType::kFloat32 ? 1e-6 : 1e-14;
  ExpectAll(p, {{kNeg, "Neg"}, {kAbs, "Abs"}, {kFloor, "Floor"}, {kCeil, "Ceil"}, {kRound, "Rint"}},
            {a});
  ExpectAll(p,
            {{kSqrt, "Sqrt"},
             {kExp, "Exp"},
             {kExpm1, "Expm1"},
             {kLog, "Log"},
             {kLog1p, "Log1p"},
             {kSin, "Sin"},
             {kCos, "Cos"},
             {kTanh, "Tanh"},
             {kErf, "Erf"},
             {kErfc, "Erfc"}},
            {a}, close);
  ExpectAll(p,
            {{kAdd, "AddV2"}, {kSub, "Sub"}, {kMul, "Mul"}, {kMax, "Maximum"}, {kMin, "Minimum"}},
            {a, b});
  ExpectAll(p, {{kDiv, "RealDiv"}, {kRem, "Mod"}, {kPow, "Pow"}, {kAtan2, "Atan2"}}, {a, b}, close);
  ExpectAll(p, kComparisons, {a, b});
  ExpectAll(p, {{kSelect, "SelectV2"}}, {p.Pair(p.Apply(kLess, {b, a}), "Greater", {a, b}), a, b});
  p.Check();
}

TEST_CASE("A multiplication and an addition are never fused", "[primitives]") {
  TwinProgram p;
  const float x = 1 + 0x1p-12F;
  const Twin a = EachGets(p, Tensor::Scalar(x));
  const Twin c = EachGets(p, Tensor::Scalar(-(x * x)));
  p.Expect({p.Apply(kAdd, {p.Apply(kMul, {a, a}), c}), std::vector(3, Tensor::Scalar(0.0F))},
           "apart", 0);
  p.Check();
}

TEST_CASE("Functions of integers agree with the CPU's, and wrap around", "[primitives]") {
  const DType dtype = GENERATE(DType::kInt8, DType::kUInt16, DType::kInt32, DType::kUInt64);
  const int64_t top = static_cast<int64_t>(uint64_t{1} << (8 * ElementSize(dtype) - 1));
  TwinProgram p;
  const auto [a, b] = AllPairs(p, As(dtype, Integers({top, ~top, -7, -1, 0, 1, 100})),
                               As(dtype, Integers({top, ~top, -2, 1, 3, 70})));
  ExpectAll(p, {{kNot, "Invert"}}, {a});
  if (IsSignedInteger(dtype)) ExpectAll(p, {{kNeg, "Neg"}, {kAbs, "Abs"}}, {a});
  ExpectAll(p,
            {{kAdd, "AddV2"},
             {kSub, "Sub"},
             {kMul, "Mul"},
             {kDiv, "TruncateDiv"},
             {kRem, "TruncateMod"},
             {kMax, "Maximum"},
             {kMin, "Minimum"},
             {kAnd, "BitwiseAnd"},
             {kOr, "BitwiseOr"},
             {kXor, "BitwiseXor"},
             {kShiftLeft, "LeftShift"},
             {kShiftRight, "RightShift"}},
            {a, b});
  ExpectAll(p, kComparisons, {a, b});
  const Twin less = p.Pair(p.Apply(kLess, {a, b}), "Less", {a, b});
  const Twin same = p.Pair(p.Apply(kEqual, {a, b}), "Equal", {a, b});
  ExpectAll(p, {{kNot, "LogicalNot"}}, {less});
  ExpectAll(p, {{kAnd, "LogicalAnd"}, {kOr, "LogicalOr"}, {kXor, "NotEqual"}}, {less, same});
  p.Check();
}

TEST_CASE("A division of integers never traps", "[primitives]") {
  constexpr int32_t kLowest = std::numeric_limits<int32_t>::min();
  TwinProgram p;
  const Twin a = EachGets(p, Tensor::Vector({5, kLowest, 5}));
  const Twin b = EachGets(p, Tensor::Vector({0, -1, -1}));
  p.Expect({p.Apply(kDiv, {a, b}), std::vector(3, Tensor::Vector({0, kLowest, -5}))}, "quotient");
  p.Expect({p.Apply(kRem, {a, b}), std::vector(3, Tensor::Vector({0, 0, 0}))}, "remainder");
  p.Check();
}

TEST_CASE("Casts and bitcasts agree with the CPU's", "[primitives]") {
  TwinProgram p;
  const Tensor numbers =
      Tensor::Vector<double>({-3e9, -200.7, -0.5, 0, 0.9, 300.5, 3e9, 1e19, 1e30, NAN});
  const Tensor integers =
      Integers({-3000000000, -200, -1, 0, 1, 255, 256, 70000, 16777217, int64_t{1} << 60});
  for (const Tensor& values : {numbers, As(DType::kFloat32, numbers), integers,
                               As(DType::kInt8, integers), As(DType::kBool, integers)}) {
    const Twin x = EachGets(p, values);
    for (const DType to : kValueDTypes) {
      if (!IsDeviceDType(to)) continue;
      p.Expect(p.Pair(p.Cast(x, to), "Cast", {x}, {{"DstT", to}}),
               Concat(values.dtype(), " to ", to), 0);
      if (ElementSize(to) == ElementSize(values.dtype()) && ElementSize(to) > 1) {
        p.Expect(p.Pair(p.Bitcast(x, to), "Bitcast", {x}, {{"type", to}}),
                 Concat(values.dtype(), " as ", to), 0);
      }
    }
  }
  p.Check();
}

TEST_CASE("Constants keep their bits, and an iota counts", "[primitives]") {
  TwinProgram p;
  const Twin zero = EachGets(p, Tensor::Vector<int32_t>({0, 0, 0, 0}));
  const auto expect = [&](NodeId id, const Tensor& value) {
    const NodeId chosen =
        p.Apply(kSelect, {p.Cast(zero, DType::kBool), p.Scalar(p.dtype(id), 0), id});
    p.Expect({chosen, std::vector(3, OnCpu("BroadcastTo", {value, Integers({4})}))},
             value.ToString(), 0);
  };
  for (const Tensor& value :
       {Tensor::Scalar(0.1F), Tensor::Scalar(-INFINITY), Tensor::Scalar(NAN),
        Tensor::Scalar(1 / 3.0), Tensor::Scalar<double>(INFINITY), Tensor::Scalar<int8_t>(-5),
        Tensor::Scalar(std::numeric_limits<int64_t>::min()), Tensor::Scalar(true),
        Tensor::Vector({1.5F, 2.0F, 3.0F, 4.0F}), Integers({7, 7, 7, 7}), Integers({7, 7, 7, 8})}) {
    expect(p.Constant(value), value);
  }
  expect(p.Scalar(DType::kInt64, INFINITY), Tensor::Scalar(std::numeric_limits<int64_t>::max()));
  expect(p.Iota(DType::kInt32, 4), Tensor::Vector({0, 1, 2, 3}));
  p.Check();
}

TEST_CASE("Random bits are those of the CPU's stream, across a carry of the counter",
          "[primitives]") {
  TwinProgram p;
  std::vector<Tensor> streams;
  std::vector<Tensor> words;
  for (const uint64_t low : {uint64_t{0}, uint64_t{12345} << 30, ~uint64_t{2}}) {
    const Tensor& stream =
        streams.emplace_back(Tensor::Vector<uint64_t>({low ^ 0xABCDEF0123456789, low, 77}));
    words.push_back(
        OnCpu("StatelessRandomUniformFullIntV2",
              {Integers({5, 7}), stream.Rows(0, 1), stream.Rows(1, 2), Tensor::Scalar(1)},
              {{"dtype", DType::kUInt32}}));
  }
  p.Expect({p.RandomBits(p.Given(streams), {5, 7}), words}, "words");
  p.Check();
}

TEST_CASE("Views agree with the CPU's ops", "[primitives]") {
  TwinProgram p;
  const Twin x = p.Random({2, 5, 6});
  const Twin fill = p.Random({});
  const Twin paddings = TwinProgram::Fixed(Must(Integers({0, 0, 1, 0, 0, 4}).Reshaped({3, 2})));
  p.Expect(p.Pair(p.Transpose(x, {2, 0, 1}), "Transpose", {x, Fixed({2, 0, 1})}), "transpose");
  p.Expect(p.Pair(p.Reshape(x, {10, 6}), "Reshape", {x, Fixed({10, 6})}), "reshape");
  p.Expect(p.Pair(p.Slice(x, {0, 4, 0}, {2, 5, 6}, {1, -1, 1}), "ReverseV2", {x, Fixed({1})}),
           "reverse");
  p.Expect(p.Pair(p.Slice(x, {1, 1, 5}, {1, 2, 3}, {1, 2, -2}), "StridedSlice",
                  {x, Fixed({1, 1, 5}), Fixed({2, 5, 0}), Fixed({1, 2, -2})}),
           "slice");
  p.Expect(p.Pair(p.Broadcast(x, {2, 2, 5, 6}), "BroadcastTo", {x, Fixed({2, 2, 5, 6})}),
           "broadcast");
  p.Expect(p.Pair(p.Pad(x, {0, 1, 0}, {2, 6, 10}, fill), "PadV2", {x, paddings, fill}), "pad");
  p.Check();
}

TEST_CASE("A concatenation may have more parts than a kernel has arguments", "[primitives]") {
  TwinProgram p;
  std::vector<Twin> parts;
  for (int i = 0; i < 72; ++i) parts.push_back(p.Random({2, i == 3 ? 0 : 2, 3}));
  const NodeId joined = p.Concatenate(std::vector<NodeId>(parts.begin(), parts.end()), 1);
  parts.push_back(FixedScalar(1));
  p.Expect(p.Pair(joined, "ConcatV2", parts, {{"N", 72}}), "concatenation");
  p.Check();
}

TEST_CASE("Views and products make a convolution and its gradients", "[primitives]") {
  TwinProgram p;
  const Twin image = p.Random({2, 7, 7, 3});
  const Twin filter = p.Random({3, 3, 3, 5});
  const Twin gradient = p.Random({2, 4, 4, 5});
  const Attrs attrs = {{"strides", std::vector{1, 2, 2, 1}}, {"padding", "SAME"}};

  const NodeId windows = p.Reshape(p.View(image, {2, 4, 4, 3, 3, 3},
                                          {{0, {1, 0, 0, 0, 0, 0}},
                                           {-1, {0, 2, 0, 1, 0, 0}},
                                           {-1, {0, 0, 2, 0, 1, 0}},
                                           {0, {0, 0, 0, 0, 0, 1}}}),
                                   {32, 27});
  const NodeId matrix = p.Reshape(filter, {27, 5});
  const NodeId rows = p.Reshape(gradient, {32, 5});
  p.Expect(
      p.Pair(p.Reshape(p.Product(windows, matrix), {2, 4, 4, 5}), "Conv2D", {image, filter}, attrs),
      "forward");

  const NodeId to_filter = p.Reshape(p.Product(p.Transpose(windows, {1, 0}), rows), {3, 3, 3, 5});
  p.Expect(p.Pair(to_filter, "Conv2DBackpropFilter",
                  {image, TwinProgram::Fixed(Tensor::Vector({3, 3, 3, 5})), gradient}, attrs),
           "filter");

  const NodeId to_windows =
      p.Reshape(p.Product(rows, p.Transpose(matrix, {1, 0})), {2, 4, 4, 3, 3, 3});
  const NodeId taps = p.View(to_windows, {2, 7, 7, 3, 3, 3},
                             {{0, {1, 0, 0, 0, 0, 0}},
                              {1, {0, 1, 0, -1, 0, 0}, 2},
                              {1, {0, 0, 1, 0, -1, 0}, 2},
                              {0, {0, 0, 0, 1, 0, 0}},
                              {0, {0, 0, 0, 0, 1, 0}},
                              {0, {0, 0, 0, 0, 0, 1}}});
  p.Expect(p.Pair(p.Reduce(kAdd, taps, {3, 4}), "Conv2DBackpropInput",
                  {TwinProgram::Fixed(Tensor::Vector({2, 7, 7, 3})), filter, gradient}, attrs),
           "image");

  // The windows are written once, for two of the three products.
  CHECK(p.Check()->command_count() == 5);
}

TEST_CASE("Reductions agree with the CPU's, however their threads are arranged", "[primitives]") {
  using Case = std::pair<Shape, std::vector<int>>;
  const auto [shape, axes] = GENERATE(Case{{300, 5}, {1}}, Case{{37, 50}, {1}},
                                      Case{{2, 70, 13}, {1}}, Case{{3, 20, 2, 4}, {1, 3}},
                                      Case{{17001}, {0}}, Case{{1030, 3}, {0}}, Case{{4, 0}, {1}});
  CAPTURE(shape.ToString());
  TwinProgram p;
  const Twin x = p.Random(shape);
  const Twin along = Fixed({axes.begin(), axes.end()});
  p.Expect(p.Pair(p.Reduce(kAdd, x, axes), "Sum", {x, along}), "sum", 1e-4);
  p.Expect(p.Pair(p.Reduce(kMax, x, axes), "Max", {x, along}), "max", 0);
  p.Check();
}

TEST_CASE("Each function reduces from its identity", "[primitives]") {
  TwinProgram p;
  const Twin x = p.Random({40, 3}, Sharing::kPerClient, DType::kInt32, -1, 4);
  const Twin flags = p.Pair(p.Cast(x, DType::kBool), "Cast", {x}, {{"DstT", DType::kBool}});
  for (const auto& [function, op] :
       Cases{{kMul, "Prod"}, {kMin, "Min"}, {kMax, "Max"}, {kAnd, "All"}, {kOr, "Any"}}) {
    const Twin& operand = function == kAnd || function == kOr ? flags : x;
    p.Expect(p.Pair(p.Reduce(function, operand, {1}), op, {operand, Fixed({1})}), op);
  }
  p.Check();
}

TEST_CASE("Gather and scatter agree with the CPU's, and pass over bad indices", "[primitives]") {
  TwinProgram p;
  const Twin table = p.Random({6, 4}, Sharing::kShared);
  const Twin places = p.Random({9, 1}, Sharing::kPerClient, DType::kInt64, 0, 6);
  const Twin updates = p.Random({9, 4});
  p.Expect(p.Pair(p.Gather(table, places, 0), "GatherNd", {table, places}), "gather");

  using Case = std::pair<std::optional<Function>, std::string>;
  for (const auto& [function, op] : {Case{kAdd, "TensorScatterAdd"}, Case{kMax, "TensorScatterMax"},
                                     Case{{}, "TensorScatterUpdate"}}) {
    const NodeId result = p.Scatter(function, p.Reshape(table, {1, 6, 4}),
                                    p.Reshape(places, {1, 9}), p.Reshape(updates, {1, 9, 4}));
    p.Expect(p.Pair(p.Reshape(result, {6, 4}), op, {table, places, updates}), op, 0);
  }

  const auto cube = [](std::initializer_list<int32_t> values) {
    return Must(Tensor::Vector(values).Reshaped({2, 2, 1}));
  };
  const Twin base = EachGets(p, cube({1, 2, 3, 4}));
  const Twin wild = EachGets(p, cube({-1, 0, 1, 2}));
  p.Expect({p.Gather(base, wild, 1), std::vector(3, cube({0, 1, 4, 0}))}, "wild gather");
  p.Expect(
      {p.Scatter(kAdd, base, p.Reshape(wild, {2, 2}), base), std::vector(3, cube({3, 2, 3, 7}))},
      "wild scatter");
  p.Check();
}

TEST_CASE("Products read shared, batched and transposed operands in place", "[primitives]") {
  using Sizes = std::array<int64_t, 3>;
  const auto [m, k, n] = GENERATE(Sizes{9, 7, 19}, Sizes{1, 5, 3}, Sizes{4, 2, 1});
  const int64_t batches = GENERATE(1, 2, 5);
  CAPTURE(m, k, n, batches);
  TwinProgram p;
  int products = 0;
  for (const int shared : {0, 1, 2}) {
    for (const bool turn_a : {false, true}) {
      for (const bool turn_b : {false, true}) {
        const Twin a = p.Random(turn_a ? Shape{batches, k, m} : Shape{batches, m, k},
                                shared == 1 ? Sharing::kShared : Sharing::kPerClient);
        const Twin b = p.Random(turn_b ? Shape{batches, n, k} : Shape{batches, k, n},
                                shared == 2 ? Sharing::kShared : Sharing::kPerClient);
        const NodeId product = p.Product(turn_a ? p.Transpose(a, {0, 2, 1}) : a,
                                         turn_b ? p.Transpose(b, {0, 2, 1}) : b);
        p.Expect(p.Pair(product, "BatchMatMulV2", {a, b}, {{"adj_x", turn_a}, {"adj_y", turn_b}}),
                 Concat("product ", products++));
      }
    }
  }
  CHECK(p.Check()->command_count() == products);
}

TEST_CASE("Products broadcast, and take slices, other dtypes and an empty sum", "[primitives]") {
  TwinProgram p;
  const auto expect = [&](const Twin& a, const Twin& b) {
    p.Expect(p.Pair(p.Product(a, b), "BatchMatMulV2", {a, b}), Concat(a.shape(), b.shape()));
  };
  const auto slice = [&](const Twin& x, const std::vector<int64_t>& starts, const Shape& shape) {
    return p.Pair(p.Slice(x, starts, shape), "Slice",
                  {x, Fixed(starts), Fixed({shape.begin(), shape.end()})});
  };
  expect(p.Random({2, 3, 4}), p.Random({4, 5}, Sharing::kShared));
  expect(p.Random({3, 4}, Sharing::kShared), p.Random({2, 4, 5}));
  expect(slice(p.Random({6, 9}), {2, 3}, {3, 4}),
         slice(p.Random({5, 8}, Sharing::kShared), {1, 2}, {4, 5}));
  expect(p.Random({3, 1}), p.Random({1, 4}));
  expect(p.Random({3, 0}), p.Random({0, 4}));
  expect(p.Random({3, 4}, Sharing::kPerClient, DType::kFloat64),
         p.Random({4, 2}, Sharing::kShared, DType::kFloat64));
  p.Check();
}

TEST_CASE("A program keeps its first error, and takes further calls", "[primitives]") {
  const auto status_of = [](auto misuse) {
    Program p;
    const NodeId x = p.Input(DType::kFloat32, {2, 3}, Sharing::kPerClient);
    misuse(p, x);
    p.Output(
        p.Reduce(kAdd, p.Product(p.Concatenate(std::vector{x, x}, 0), p.Transpose(x, {1, 0})), {1}),
        Sharing::kPerClient);
    return Executable::Compile(nullptr, p).status();
  };
#define CHECK_MISUSE(call, code, text) \
  CHECK_ERROR(status_of([](Program& p, NodeId x) { call; }), code, text)
  CHECK_MISUSE(p.Cast(x, DType::kComplex64), kUnimplemented, "complex64");
  CHECK_MISUSE(p.Apply(kAnd, {x, x}), kInvalidArgument, "and cannot take float32");
  CHECK_MISUSE(p.Apply(kAdd, {x, p.Iota(DType::kFloat32, 2)}), kInvalidArgument, "[2,3] with [2]");
  CHECK_MISUSE(p.Reshape(x, {5}), kInvalidArgument, "[2,3] to [5]");
  CHECK_MISUSE(p.Transpose(x, {0, 0}), kInvalidArgument, "[0,0]");
  CHECK_MISUSE(p.Slice(x, {0}, {1}), kInvalidArgument, "view");
  CHECK_MISUSE(p.Broadcast(x, {int64_t{1} << 50, 2, 3}), kInvalidArgument, "cannot hold");
  CHECK_MISUSE(p.Reduce(kSub, x, {0}), kInvalidArgument, "by sub");
  CHECK_MISUSE(p.Reduce(kAdd, x, {2}), kInvalidArgument, "axes [2]");
  CHECK_MISUSE(p.Gather(x, x, 0), kInvalidArgument, "gather");
  CHECK_MISUSE(p.Scatter(kAdd, x, x, x), kInvalidArgument, "scatter");
  CHECK_MISUSE(p.Product(x, x), kInvalidArgument, "multiply");
  CHECK_MISUSE(p.Output(x, Sharing::kShared), kInvalidArgument, "differs between clients");
  CHECK_MISUSE((p.Update(x, x), p.Update(x, x)), kInvalidArgument, "only once");
#undef CHECK_MISUSE
}

}  // namespace
}  // namespace muster::gpu
