// Fusion, updates in place and the plan of memory, by value against the CPU's kernels.
#include <algorithm>
#include <cstdlib>
#include <functional>
#include <random>

#include "muster/base/text.h"
#include "muster/gpu/compiler/index.h"
#include "muster/gpu/compiler/memory_plan.h"
#include "muster/gpu/compiler/schedule.h"
#include "tests/gpu/test_driver.h"
#include "tests/gpu/twin_program.h"

namespace muster::gpu {
namespace {

using enum Function;
using testing::Integers;
using testing::Must;
using testing::TestDriver;
using testing::Twin;
using testing::TwinProgram;

template <typename Numbers>
Twin Fixed(const Numbers& values) {
  return TwinProgram::Fixed(Integers({values.begin(), values.end()}));
}

// Each op on the device and on the CPU at once.
class Ops : public TwinProgram {
 public:
  using TwinProgram::TwinProgram;

  Twin Add(const Twin& a, const Twin& b) { return Pair(Apply(kAdd, {a, b}), "AddV2", {a, b}); }
  Twin Sub(const Twin& a, const Twin& b) { return Pair(Apply(kSub, {a, b}), "Sub", {a, b}); }
  Twin Mul(const Twin& a, const Twin& b) { return Pair(Apply(kMul, {a, b}), "Mul", {a, b}); }
  Twin Tanh(const Twin& x) { return Pair(Apply(kTanh, {x}), "Tanh", {x}); }
  Twin Times(const Twin& a, const Twin& b) { return Pair(Product(a, b), "MatMul", {a, b}); }
  Twin Shaped(const Twin& x, const Shape& to) {
    return Pair(Reshape(x, to), "Reshape", {x, gpu::Fixed(to)});
  }
  Twin Turned(const Twin& x, const std::vector<int>& order) {
    return Pair(Transpose(x, order), "Transpose", {x, gpu::Fixed(order)});
  }
  Twin Sliced(const Twin& x, const std::vector<int64_t>& starts, const Shape& to) {
    return Pair(Slice(x, starts, to), "Slice", {x, gpu::Fixed(starts), gpu::Fixed(to)});
  }

  // The axes stay, with one element each.
  Twin Reduced(Function function, const Twin& x, const std::vector<int>& axes) {
    Shape to = x.shape();
    for (const int axis : axes) to[axis] = 1;
    return Pair(Reshape(Reduce(function, x, axes), to), function == kAdd ? "Sum" : "Max",
                {x, gpu::Fixed(axes)}, {{"keep_dims", true}});
  }
};

// Grows a graph in which each op reads recent values, so that there is much to fuse.
class RandomGraph {
 public:
  explicit RandomGraph(uint64_t seed) : p_(seed), random_(seed) {}

  void GrowAndCheck() {
    Shape shape = {Size(), Size(), Size()};
    shape[Below(3)] *= 1 + Below(8);
    const std::vector<Twin> inputs = {p_.Random(shape), p_.Random(shape),
                                      p_.Random(shape, Sharing::kShared)};
    values_ = inputs;
    for (int step = 0; step < 14; ++step) {
      const Twin next = Step(Pick());
      if (next.values[0].size() <= 20000) values_.push_back(next);
    }
    p_.Expect(values_.back(), "the last value", kTolerance);
    p_.Expect(values_[Below(values_.size())], "some value", kTolerance);
    for (int i = 0; i < 2; ++i) p_.ExpectUpdate(inputs[i], Like(inputs[i]), kTolerance);
    p_.Check();
  }

 private:
  static constexpr double kTolerance = 2e-3;

  int Below(int64_t bound) { return static_cast<int>(random_() % bound); }
  int64_t Size() { return 1 + Below(6); }
  Twin Pick() { return values_[values_.size() - 1 - Below(Below(4) == 0 ? values_.size() : 2)]; }

  // Some value with as many elements, in the same shape.
  Twin Like(const Twin& x) {
    std::vector<Twin> equal;
    for (const Twin& other : values_) {
      if (other.values[0].size() == x.values[0].size()) equal.push_back(other);
    }
    return p_.Shaped(equal[equal.size() - 1 - Below(std::min<size_t>(equal.size(), 4))], x.shape());
  }

  Twin Step(const Twin& x) {
    Shape shape = x.shape();
    const int axis = Below(3);
    std::vector<int> order = {0, 1, 2};
    std::ranges::shuffle(order, random_);
    std::vector<int64_t> starts(3);
    const Sharing sharing = Below(2) == 0 ? Sharing::kShared : Sharing::kPerClient;
    switch (Below(13)) {
      case 0:
        return p_.Tanh(x);
      case 1:
        return p_.Add(x, Like(x));
      case 2:
        return p_.Mul(p_.Tanh(x), Like(x));
      case 3:
        return p_.Turned(x, order);
      case 4:
        return p_.Shaped(x, {shape[order[0]], shape[order[1]], shape[order[2]]});
      case 5:
        starts[axis] = Below(shape[axis]);
        shape[axis] = 1 + Below(shape[axis] - starts[axis]);
        return p_.Sliced(x, starts, shape);
      case 6: {
        std::vector<int64_t> paddings(6);
        shape[axis] += paddings[2 * axis] = starts[axis] = Below(3);
        shape[axis] += paddings[2 * axis + 1] = Below(3);
        return p_.Pair(p_.Pad(x, starts, shape), "Pad",
                       {x, TwinProgram::Fixed(Must(Integers(paddings).Reshaped({3, 2})))});
      }
      case 7: {
        const Twin other = Like(x);
        return p_.Pair(p_.Concatenate(std::vector<NodeId>{x, other}, axis), "ConcatV2",
                       {x, other, TwinProgram::Fixed(Tensor::Scalar(axis))}, {{"N", 2}});
      }
      case 8:
        return p_.Tanh(p_.Reduced(kAdd, x, {order.begin(), order.begin() + 1 + Below(2)}));
      case 9:
        return p_.Sub(Like(x), p_.Reduced(kMax, x, {order.begin(), order.begin() + 1 + Below(3)}));
      case 10: {
        const Twin other = Below(2) == 0 ? p_.Random({shape[0], shape[2], Size()}, sharing)
                                         : p_.Turned(Like(x), {0, 2, 1});
        return p_.Tanh(p_.Pair(p_.Product(x, other), "BatchMatMulV2", {x, other}));
      }
      case 11: {
        const Twin places = p_.Random({Size()}, sharing, DType::kInt32, 0, shape[axis]);
        Shape along = {1, 1, 1};
        along[axis] = places.shape()[0];
        return p_.Pair(p_.Gather(x, p_.Reshape(places, along), axis), "GatherV2",
                       {x, places, TwinProgram::Fixed(Tensor::Scalar(axis))});
      }
      default: {
        const Twin places = p_.Random({shape[0], 1}, sharing, DType::kInt32, 0, shape[0]);
        const Twin updates = Like(x);
        const Shape rows = {1, shape[0], shape[1] * shape[2]};
        const NodeId sum = p_.Scatter(kAdd, p_.Reshape(x, rows), p_.Reshape(places, {1, shape[0]}),
                                      p_.Reshape(updates, rows));
        return p_.Pair(p_.Reshape(sum, shape), "TensorScatterAdd", {x, places, updates});
      }
    }
  }

  Ops p_;
  std::mt19937_64 random_;
  std::vector<Twin> values_;
};

TEST_CASE("Random graphs agree with the CPU's kernels", "[compiler]") {
  const char* const wanted = std::getenv("MUSTER_RANDOM_GRAPHS");
  for (int seed = 0; seed < (wanted != nullptr ? std::atoi(wanted) : 8); ++seed) {
    CAPTURE(seed);
    RandomGraph(seed).GrowAndCheck();
  }
}

TEST_CASE("A softmax is one kernel, and can replace its input", "[compiler]") {
  Ops p;
  const Twin x = p.Random({2, 5, 200});
  const Twin shifted = p.Sub(x, p.Reduced(kMax, x, {2}));
  const Twin powers = p.Pair(p.Apply(kExp, {shifted}), "Exp", {shifted});
  p.ExpectUpdate(x, p.Pair(p.Apply(kDiv, {powers, p.Reduced(kAdd, powers, {2})}), "Softmax", {x}),
                 1e-7);
  CHECK(p.Check()->command_count() == 1);
}

TEST_CASE("An optimiser's updates are one kernel, with no workspace", "[compiler]") {
  Ops p;
  const Twin rate = p.Random({}, Sharing::kShared);
  // In a large kernel each thread takes several elements.
  const int64_t size = GENERATE(300, 65536 + 1025);
  const Twin gradient = p.Random({size});
  const Twin weight = p.Random({size});
  const Twin first = p.Random({size});
  const Twin second = p.Random({size});
  const Twin next_first = p.Add(p.Mul(first, rate), gradient);
  const Twin next_second = p.Add(p.Mul(second, rate), p.Mul(gradient, gradient));
  p.ExpectUpdate(first, next_first);
  p.ExpectUpdate(second, next_second);
  p.ExpectUpdate(weight, p.Sub(weight, p.Mul(p.Add(next_first, first), p.Tanh(next_second))));
  const auto executable = p.Check();
  CHECK(executable->command_count() == 1);
  CHECK(executable->WorkspaceBytes(100) == 0);
}

TEST_CASE("A value with two readers is stored only if it is costly", "[compiler]") {
  const bool costly = GENERATE(false, true);
  Ops p;
  const Twin sum = p.Add(p.Random({30, 9}), p.Random({9}));
  const Twin value = costly ? p.Tanh(sum) : p.Mul(sum, sum);
  p.Expect(p.Reduced(kAdd, value, {0}), "the columns' sums");
  p.Expect(p.Turned(value, {1, 0}), "the transpose");
  CHECK((p.Check()->WorkspaceBytes(1) > 0) == costly);
}

TEST_CASE("An update waits for the other readers of its input", "[compiler]") {
  Ops p;
  const Twin weight = p.Random({6, 6});
  const Twin other = p.Random({6, 6});
  p.ExpectUpdate(weight, p.Add(weight, other));
  p.Expect(p.Times(other, weight), "the product with the old weight");
  CHECK(p.Check()->command_count() == 2);
}

TEST_CASE("A matrix that is broadcast over a product's batches is not copied", "[compiler]") {
  Ops p;
  const Twin one = p.Random({4, 4});
  const Twin many = p.Random({5, 4, 4});
  const NodeId repeated = p.Broadcast(one, {5, 4, 4});
  p.Expect(p.Pair(p.Product(many, repeated), "BatchMatMulV2", {many, one}), "on the right");
  p.Expect(p.Pair(p.Product(repeated, many), "BatchMatMulV2", {one, many}), "on the left");
  CHECK(p.Check()->command_count() == 2);
}

TEST_CASE("A product that is only read transposed is computed transposed", "[compiler]") {
  using Sizes = std::array<int64_t, 3>;
  const auto [m, k, n] = GENERATE(Sizes{3, 4, 5}, Sizes{1, 4, 5}, Sizes{4, 4, 1}, Sizes{4, 4, 4});
  const bool also_as_it_is = GENERATE(false, true);
  CAPTURE(m, k, n, also_as_it_is);
  Ops p;
  const Twin a = p.Sliced(p.Random({6, 7}), {1, 2}, {m, k});
  const Twin b = p.Turned(p.Random({n, k}, Sharing::kShared), {1, 0});
  const Twin product = p.Times(a, b);
  p.Expect(p.Turned(product, {1, 0}), "the transpose");
  if (also_as_it_is) p.Expect(product, "the product");
  p.Check();

  const FusedProgram fused = Fuse(p);
  const auto found = std::ranges::find(fused.nodes, Primitive::kProduct, &FusedNode::primitive);
  CHECK((found->shape == (also_as_it_is ? Shape{1, m, n} : Shape{1, n, m})));
}

TEST_CASE("All nodes see an input as it was before its update", "[compiler]") {
  Ops p;
  const Twin a = p.Random({40, 40});
  const Twin b = p.Random({40, 40});
  SECTION("a swap") {
    p.ExpectUpdate(a, b);
    p.ExpectUpdate(b, a);
  }
  SECTION("its own transpose, and its own square") {
    p.ExpectUpdate(a, p.Turned(a, {1, 0}));
    p.ExpectUpdate(b, p.Times(b, b));
  }
  SECTION("itself, and a value that is also an output") {
    p.ExpectUpdate(a, a);
    p.ExpectUpdate(b, p.Add(a, b));
    p.Expect(p.Add(a, b), "the sum");
    p.Expect(b, "the old value");
  }
  SECTION("a shared counter that the clients read") {
    const Twin counter = p.Random({}, Sharing::kShared);
    p.ExpectUpdate(counter, p.Add(counter, counter));
    p.ExpectUpdate(a, p.Mul(a, counter));
  }
  p.Check();
}

TEST_CASE("The steps of an unrolled loop share their kernel and their memory", "[compiler]") {
  constexpr int kSteps = 60;
  Ops p;
  const Twin weight = p.Random({8, 8}, Sharing::kShared, DType::kFloat32, -0.2, 0.2);
  const Twin inputs = p.Random({8, kSteps, 8});
  Twin state = p.Random({8, 8});
  for (int step = 0; step < kSteps; ++step) {
    state = p.Tanh(
        p.Add(p.Times(state, weight), p.Shaped(p.Sliced(inputs, {0, step, 0}, {8, 1, 8}), {8, 8})));
  }
  p.Expect(state, "the last state");
  const auto executable = p.Check();
  CHECK(executable->command_count() == 2 * kSteps);
  CHECK(executable->WorkspaceBytes(10) == 10 * 2 * 64 * sizeof(float));

  const FusedProgram fused = Fuse(p);
  std::set<std::string> texts;
  for (const ScheduledStep& step : MakeSchedule(p, fused).steps) {
    if (step.kernel) texts.insert(step.kernel->text);
  }
  CHECK(texts.size() == 1);
}

TEST_CASE("Positions beyond 32 bits are exact", "[compiler]") {
  constexpr int64_t kSide = 100003;
  Ops p;
  const std::vector<int64_t> places = {5, (int64_t{1} << 32) + 9, kSide * kSide - 2};
  std::vector<int64_t> turned;
  for (const int64_t place : places) turned.push_back(place % kSide * kSide + place / kSide);
  const NodeId square = p.Reshape(p.Iota(DType::kInt64, kSide * kSide), {kSide, kSide});
  const NodeId flat = p.Reshape(p.Transpose(square, {1, 0}), {kSide * kSide});
  p.Expect({p.Gather(flat, p.Given(std::vector(3, Integers(places))), 0),
            std::vector(3, Integers(turned))},
           "positions");
  p.Check();
}

TEST_CASE("A run checks its buffers", "[compiler]") {
  Program p;
  p.Output(p.Apply(kNeg, {p.Input(DType::kFloat32, {4}, Sharing::kPerClient)}),
           Sharing::kPerClient);
  const auto executable = Must(Executable::Compile(TestDriver(), p));
  const Buffer all = Must(TestDriver()->Allocate(100));
  const auto run = [&](int clients, const Buffer& input, const Buffer& output) {
    return executable->Run(clients, {&input, 1}, {&output, 1}, {});
  };
  Must(run(2, all, all.Part(32, 32)));
  CHECK_ERROR(run(3, all, all.Part(48, 32)), kInvalidArgument, "output 0 needs 48");
  CHECK_ERROR(run(1, all.Part(2, 16), all.Part(32, 32)), kInvalidArgument, "input 0", "aligned");
  CHECK_ERROR(run(2, all, all.Part(28, 32)), kInvalidArgument, "input 0 and output 0 overlap");
  CHECK_ERROR(run(0, all, all), kInvalidArgument, "not 0");
  CHECK_ERROR(executable->Run(1, {}, {}, {}), kInvalidArgument, "1 inputs");
}

TEST_CASE("Simplified quotients and remainders keep their values", "[compiler]") {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  for (int trial = 0; trial < 3000; ++trial) {
    IndexAlgebra algebra;
    std::vector<std::pair<Index, int64_t>> known;
    std::vector<int64_t> variables;
    for (int i = 0; i < 3; ++i) {
      const int count = between(2, 12);
      known.emplace_back(algebra.Variable("", count),
                         variables.emplace_back(between(0, count - 1)));
    }
    bool right = true;
    const std::function<int64_t(const Index&)> evaluate = [&](const Index& index) {
      int64_t sum = index.constant;
      for (const auto& [number, factor] : index.factors) {
        const IndexAlgebra::Term& term = algebra.term(number);
        int64_t value = number < 3 ? variables[number] : evaluate(term.dividend);
        right = right && value >= 0;
        if (term.kind == IndexAlgebra::Kind::kQuotient) value /= term.divisor;
        if (term.kind == IndexAlgebra::Kind::kRemainder) value %= term.divisor;
        right = right && value <= term.greatest;
        sum += factor * value;
      }
      return sum;
    };
    for (int step = 0; step < 4; ++step) {
      Index index{between(-5, 20)};
      int64_t value = index.constant;
      for (const auto& [part, part_value] : known) {
        const int factor = between(0, 1) * between(-4, 12);
        index = index + part * factor;
        value += part_value * factor;
      }
      const int divisor = between(1, 24);
      const auto [quotient, remainder] = algebra.Divide(index, divisor);
      const int64_t rest = (value % divisor + divisor) % divisor;
      known.insert(known.end(), {{quotient, (value - rest) / divisor}, {remainder, rest}});
    }
    for (const auto& [index, value] : known) {
      right = evaluate(index) == value && evaluate(algebra.Expand(index)) == value && right;
    }
    CAPTURE(trial);
    REQUIRE(right);
  }
}

TEST_CASE("Values that are needed together never share memory", "[compiler]") {
  std::mt19937 random(1);
  std::vector<Lifetime> values;
  for (size_t step = 0; step < 200; ++step)
    values.push_back({1 + random() % 5000, step, step + random() % 10});
  const MemoryPlan plan = PlanMemory(values);
  int clashes = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    clashes += plan.offsets[i] % kAlignment != 0 || plan.offsets[i] + values[i].bytes > plan.bytes;
    for (size_t j = i + 1; j <= values[i].last_step && j < values.size(); ++j) {
      clashes += plan.offsets[i] < plan.offsets[j] + values[j].bytes &&
                 plan.offsets[j] < plan.offsets[i] + values[i].bytes;
    }
  }
  CHECK(clashes == 0);
  CHECK(plan.bytes <= 10 * 5120);
}

}  // namespace
}  // namespace muster::gpu
