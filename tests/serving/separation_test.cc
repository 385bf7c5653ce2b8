// Which graphs are batched by default, and that their callers cannot tell.

#include <random>

#include "muster/kernels/standard_ops.h"
#include "tests/serving/fixtures.h"

namespace muster::testing {
namespace {

using serving::Batching;
using Unary = std::function<Expr(const Expr&)>;

struct Example {
  const char* name;
  Shape batch;
  Unary body;
};

// Numbers from -1 to 1, of which about the share `zeros` are 0.
Tensor Noise(const Shape& shape, uint32_t seed = 1, double zeros = 0) {
  Tensor noise = Must(Tensor::Allocate(DType::kFloat32, shape));
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (float& x : noise.mutable_values<float>()) {
    x = std::bernoulli_distribution(zeros)(random) ? 0 : uniform(random);
  }
  return noise;
}

Expr Weights(const Shape& shape) { return Constant(Noise(shape)); }

Expr Dense(const Expr& x, int64_t in, int64_t out) {
  return MatMul(x, Weights({in, out})) + Weights({out});
}

Expr Indices(const Expr& x) { return Cast(x > 0, DType::kInt32); }

Expr Raw(std::string_view op, const std::vector<Expr>& inputs, Attrs attrs, const Shape& result) {
  return RawOp(op, inputs, std::move(attrs), Type::Tensor(DType::kFloat32, result));
}

Expr Sliced(const Expr& x, const Value& strides, Attrs masks, const Shape& result) {
  const Expr zeros = Constant(Ints({0, 0}));
  masks.insert({{"begin_mask", 3}, {"end_mask", 3}});
  return Raw("StridedSlice", {x, zeros, zeros, Constant(strides)}, std::move(masks), result);
}

Expr Normalized(const Expr& x, bool training) {
  const Expr channel = Abs(Weights({2}));
  return Raw("FusedBatchNormV3", {x, channel, channel, channel, channel},
             {{"is_training", training}}, x.shape().sizes());
}

absl::Status Bind(serving::Server& server, const Example& example,
                  const serving::BindOptions& options = {}) {
  const Type batch = Type::Tensor(DType::kFloat32, example.batch);
  return server.BindGraph(
      "f", serving::Signature{Type::Tuple({batch})}, [&](const Expr& x) { return example.body(x); },
      options);
}

int64_t BatchSize(const serving::Server& server) { return server.functions()[0].batch_size; }

std::vector<Example> OrdinaryModels() {
  return {
      {"dense", {8, 40}, [](auto& x) { return Softmax(Dense(Relu(Dense(x, 40, 128)), 128, 5)); }},
      {"wide", {70, 80}, [](auto& x) { return Dense(Tanh(Dense(x, 80, 90)), 90, 1); }},
      {"transposed weights",
       {37, 50},
       [](auto& x) { return MatMul(x, Weights({70, 50}), {.transpose_b = true}); }},
      {"argmax", {4, 4}, [](auto& x) { return Tuple({ArgMax(x), Max(x, {1}), LogSoftmax(x)}); }},
      {"elementwise", {19}, [](auto& x) { return Gelu(x) * Exp(x) / 3 + Softplus(x) + Sin(x); }},
      {"convolution",
       {5, 6, 6, 2},
       [](auto& x) {
         const Expr features = Relu(Conv2D(Normalized(x, false), Weights({3, 3, 2, 4})));
         const Expr pooled = MaxPool(DepthwiseConv2D(features, Weights({3, 3, 4, 1})), 2, 2);
         return Dense(Reshape(AveragePool(pooled, 2, 1), {-1, 16}), 16, 3);
       }},
      {"embedding", {4, 7}, [](auto& x) { return Mean(Gather(Weights({4, 9}), Indices(x)), {1}); }},
      {"one-hot", {4}, [](auto& x) { return Dense(OneHot(Indices(x), 4), 4, 4); }},
      {"layer norm",
       {6, 33},
       [](auto& x) {
         const Expr centred = x - Mean(x, {1}, true);
         return centred * Rsqrt(Mean(Square(centred), {-1}, true) + 1e-3) * Weights({1, 33});
       }},
      {"attention",
       {4, 4, 20},
       [](auto& x) {
         const Expr keys = Reshape(Dense(Reshape(x, {16, 20}), 20, 20), {4, 4, 20});
         return MatMul(Softmax(MatMul(x, keys, {.transpose_b = true})), x);
       }},
      {"rows as columns",
       {4, 4},
       [](auto& x) { return Transpose(MatMul(Weights({3, 4}), Transpose(x))); }},
      {"layout",
       {4, 4},
       [](auto& x) {
         const Expr wide = Concatenate({Pad(x, {{0, 0}, {1, 1}}), ZerosLike(x)}, 1);
         return Sum(Stack({wide, Tile(Slice(wide, {0, 2}, {4, 5}), {1, 2})}), {0});
       }},
      {"reversed columns", {4, 4}, [](auto& x) { return Sliced(x, Ints({1, -1}), {}, {4, 4}); }},
      {"first column",
       {4, 4},
       [](auto& x) {
         return Sliced(x, Ints({1, 1}), {{"ellipsis_mask", 1}, {"shrink_axis_mask", 2}}, {4});
       }},
      {"einsum",
       {4, 4},
       [](auto& x) {
         return Raw("Einsum", {x, Weights({4, 4})}, {{"equation", "...a,ab->...b"}}, {4, 4});
       }},
      {"a constant's branch",
       {4},
       [](auto& x) {
         return If(
             Constant(Tensor::Scalar(false)), [&] { return x - Mean(x); }, [&] { return -x; });
       }},
      {"own variable", {4, 4}, [](auto& x) { return MatMul(x, Variable(Weights({4, 4})).Read()); }},
  };
}

TEST_CASE("Ordinary models are batched, and a row has the same bits alone and in any batch") {
  for (const Example& example : OrdinaryModels()) {
    INFO(example.name);
    serving::Server server({"localhost:0"});
    Must(Bind(server, example));
    const int64_t rows = example.batch[0];
    const auto client = StartAndConnect(server);
    // Kernels that skip zeros would treat a row differently among sparse and among dense ones.
    for (const double zeros : {0.0, 0.9}) {
      Tensor batch = Noise(example.batch, 2, zeros);
      const Tensor odd_one = Noise(example.batch.AxesFrom(1), 3, 0.9 - zeros);
      std::ranges::copy(odd_one.values<float>(), batch.mutable_data<float>());
      const Value full = Must(client->Call("f", {batch}));
      for (const int64_t row : {int64_t{0}, rows / 2, rows - 1}) {
        const Value alone = Must(client->Call("f", {batch.Row(row)}));
        const Value& expected = full.is_tuple() ? full[2] : full;
        CHECK((alone.is_tuple() ? alone[2] : alone) == Value(expected.tensor().Row(row)));
      }
    }
    CHECK(BatchSize(server) == rows);
  }
}

std::vector<Example> Mixers() {
  const Shape square = {4, 4};
  return {
      {"sum of all", square, [](auto& x) { return x - Mean(x); }},
      {"sum of rows", square, [](auto& x) { return Sum(x, {0}); }},
      {"sum of rows from the back", square, [](auto& x) { return x - Max(x, {-2}, true); }},
      {"argmax of rows", square, [](auto& x) { return ArgMax(x, 0); }},
      {"softmax of a vector", {4}, [](auto& x) { return Softmax(x); }},
      {"transpose", square, [](auto& x) { return Transpose(x); }},
      {"broadcast across", square, [](auto& x) { return x + Sum(x, {1}); }},
      {"constant with rows", square, [](auto& x) { return x + Weights({4, 1}); }},
      {"variable with rows", {4}, [](auto& x) { return x * Variable(Weights({4})).Read(); }},
      {"constant result", {4}, [](auto&) { return Weights({4}); }},
      {"product from the left", square, [](auto& x) { return MatMul(Weights({4, 4}), x); }},
      {"own product", square, [](auto& x) { return MatMul(x, x, {.transpose_b = true}); }},
      {"reshape across",
       {4, 3},
       [](auto& x) { return Reshape(Softmax(Reshape(x, {-1, 2})), {4, 3}); }},
      {"gather of rows", square, [](auto& x) { return Gather(x, Constant(Ints({1, 0, 3, 2}))); }},
      {"gather by rows", {4}, [](auto& x) { return Gather(x, Indices(x)); }},
      {"each row's indices in each row", square, [](auto& x) { return Gather(x, Indices(x), 1); }},
      {"shift", {4}, [](auto& x) { return Slice(Pad(x, {{1, 0}}), {0}, {4}); }},
      {"tile", {4}, [](auto& x) { return Sum(Reshape(Tile(x, {2}), {4, 2}), {1}); }},
      {"stack", {4}, [](auto& x) { return Sum(Reshape(Stack({x, x}), {4, 2}), {1}); }},
      {"reversed rows", square, [](auto& x) { return Sliced(x, Ints({-1, 1}), {}, {4, 4}); }},
      {"first row", square,
       [](auto& x) { return Sliced(x, Ints({1, 1}), {{"shrink_axis_mask", 1}}, {4}); }},
      {"scan", {4}, [](auto& x) { return Raw("Cumsum", {x, 0}, {}, {4}); }},
      {"diagonal", square,
       [](auto& x) { return Raw("Einsum", {x}, {{"equation", "aa->a"}}, {4}); }},
      {"batch norm in training", {4, 2, 2, 2}, [](auto& x) { return Normalized(x, true); }},
      {"rows as a filter",
       {4, 1, 1, 1},
       [](auto& x) { return Conv2D(Constant(Tensor(Floats({4, 4, 4, 1}).tensor())), x); }},
      {"through a variable",
       {4},
       [](auto& x) {
         const Variable total(Constant(Tensor::Scalar(0.F)));
         total.AssignAdd(Sum(x));
         return x + total.Read();
       }},
      {"a constant's branch",
       {4},
       [](auto& x) {
         return If(Constant(Tensor::Scalar(true)), [&] { return x - Mean(x); }, [&] { return -x; });
       }},
      {"a branch for all",
       {4},
       [](auto& x) { return If(Sum(x) > 0, [&] { return x; }, [&] { return -x; }); }},
  };
}

TEST_CASE("A graph that mixes rows is batched only with Batching::kOn") {
  for (const Example& example : Mixers()) {
    INFO(example.name);
    serving::Server server({"localhost:0"});
    Must(Bind(server, example));
    REQUIRE(BatchSize(server) == 0);
    const auto client = StartAndConnect(server);
    CHECK(client->Call("f", {Noise(example.batch)}).ok());
    CHECK_ERROR(client->Call("f", {Noise(example.batch).Row(0)}), kInvalidArgument,
                "'f' is not batched, because", "Batching::kOn");

    serving::Server tuned({});
    Must(Bind(tuned, example, {.batch_size = 4, .max_wait = absl::Seconds(1)}));
    CHECK(BatchSize(tuned) == 0);
    serving::Server asked({});
    Must(Bind(asked, example, {.batching = Batching::kOn}));
    CHECK(BatchSize(asked) == 4);
  }
}

// One random op on two tensors of the shape [4,4,4], in which any axis could be taken for the rows.
Expr RandomStep(std::mt19937& random, const Expr& x, const Expr& y) {
  const Shape cube = {4, 4, 4};
  const auto pick = [&](int count) { return static_cast<int>(random() % count); };
  const int axis = pick(3);
  const std::vector<Shape> regroupings = {{16, 4}, {4, 16}, {8, 8}, {2, 32}, {32, 2}, {2, 2, 16}};
  switch (pick(9)) {
    case 0:
      return Transpose(x, {axis, (axis + 1) % 3, (axis + 2) % 3});
    case 1:
      return x + Sum(y, {axis}, pick(2) == 0);
    case 2:
      return Reshape(Softmax(Reshape(x, regroupings[pick(6)])), cube);
    case 3:
      return MatMul(x, y, {pick(2) == 0, pick(2) == 0});
    case 4:
      return x * Weights(cube.AxesFrom(axis));
    case 5:
      return Gather(x, Constant(Ints({1, 3, 0, 2})), axis);
    case 6:
      return Max(Stack({x, y}, axis), {axis});
    case 7:
      return Sum(Gather(Weights({4, 2, 4}), Indices(x), 1), {pick(2) == 0 ? 0 : axis, 4});
    default:
      return Raw("Cumsum", {x, axis - 3}, {}, cube);
  }
}

TEST_CASE("In any graph that is batched by default, a row's result follows from that row") {
  constexpr int kGraphs = 300;
  serving::Server server({"localhost:0"});
  for (int seed = 0; seed < kGraphs; ++seed) {
    Must(server.BindGraph(Concat(seed), "(float32[4,4,4])", [&](const Expr& x) {
      std::mt19937 random(seed);
      std::vector<Expr> made = {x};
      for (int step = 0; step < 3; ++step) {
        const Expr other = made[random() % made.size()];
        made.push_back(RandomStep(random, made.back(), other));
      }
      return made.back();
    }));
  }
  const auto client = StartAndConnect(server);
  const Tensor batch = Noise({4, 4, 4});
  int batched = 0;
  for (const serving::FunctionInfo& function : server.functions()) {
    if (function.batch_size == 0) continue;
    ++batched;
    INFO("seed " << function.name);
    const Value full = Must(client->Call(function.name, {batch}));
    CHECK(Must(client->Call(function.name, {batch.Row(2)})) == Value(full.tensor().Row(2)));
  }
  CHECK(batched > kGraphs / 20);
}

TEST_CASE("Draws, checks and changes of state are batched only on request") {
  const auto batch_size = [](const Unary& body, const serving::BindOptions& options) {
    serving::Server server({});
    Must(Bind(server, {"", {4}, body}, options));
    return BatchSize(server);
  };
  const auto calls = [] { return Variable::Shared("calls", Type::Tensor(DType::kInt32)); };
  const std::vector<Unary> bodies = {
      [](auto& x) { return Dropout(x, 0.5); },
      [](auto& x) { return Assert(Sum(x) < 1, "too much"), x; },
      [&](auto& x) { return calls().AssignAdd(1), x; },
      [](auto& x) {
        return Queue::Shared("seen", Type::Tensor(DType::kFloat32), 9).EnqueueMany(x), x;
      },
  };
  for (const Unary& body : bodies) {
    CHECK(batch_size(body, {}) == 0);
    CHECK(batch_size(body, {.max_wait = absl::Seconds(1)}) == 4);
  }
}

TEST_CASE("A batch that was asked for waits until it is full") {
  serving::Server server({"localhost:0"});
  const auto centred = [](const Expr& x) { return x * 2 - Sum(x); };
  Must(server.BindGraph("asked", "(int32[2])", centred, {.batching = Batching::kOn}));
  Must(server.Bind("callable", "(int32[2]) -> int32[2]", First, {.batching = Batching::kOn}));
  Must(server.BindGraph("proved", "(int32[2])", Twice));
  const auto client = StartAndConnect(server);
  Pending<Value> asked = client->CallAsync("asked", {5});
  Pending<Value> callable = client->CallAsync("callable", {5});
  for (int i = 0; i < 3; ++i) CHECK(Must(client->Call("proved", {i})) == Value(2 * i));
  CHECK(server.stats().waiting_calls == 2);
  CHECK(Must(client->Call("asked", {1})) == Value(-4));
  CHECK(Must(client->Call("callable", {1})) == Value(1));
  CHECK(Get(asked) == Value(4));
  CHECK(Get(callable) == Value(5));
}

TEST_CASE("A graph that reads the batch's size reads that of a full batch") {
  serving::Server server({"localhost:0"});
  const auto scaled = [](const Expr& x) { return x * SizeAlong(x, 0); };
  Must(server.BindGraph("f", "(int32[?])", scaled, {.batch_size = 8}));
  CHECK(Must(StartAndConnect(server)->Call("f", {3})) == Value(24));
}

TEST_CASE("An op that was replaced is not trusted") {
  const auto ops = std::make_shared<OpTable>(*StandardOps());
  ops->Add("Relu", "features -> activations", [](KernelContext& context) {
    Tensor x = context.TakeInput(0);
    x.MakeUnique();
    std::ranges::reverse(x.mutable_values<float>());
    context.SetOutput(0, std::move(x));
    return absl::OkStatus();
  });
  serving::Server server({"localhost:0"}, {.engine = {.ops = ops}});
  Must(server.BindGraph("relu", "(float32[4])", [](const Expr& x) { return Relu(x); }));
  Must(server.BindGraph("twice", "(float32[4])", Twice));
  const auto client = StartAndConnect(server);
  CHECK_ERROR(client->Call("relu", {1.F}), kInvalidArgument, "Relu", "replaced");
  CHECK(Must(client->Call("twice", {1.F})) == Value(2.F));
}

TEST_CASE("A bad row fails alone, and its error holds no other row") {
  serving::Server server({"localhost:0"});
  const auto look_up = [](const Expr& i) { return Gather(Constant(Ints({10, 11, 12})), i); };
  Must(server.BindGraph("f", "(int32[4])", look_up, {.max_wait = absl::InfiniteDuration()}));
  const auto client = StartAndConnect(server);
  std::vector<Pending<Value>> results;
  for (const int i : {777, 888, 1, 999}) results.push_back(client->CallAsync("f", {i}));
  CHECK(Get(results[2]) == Value(11));
  for (const auto& [row, index] : {std::pair(0, 777), {1, 888}, {3, 999}}) {
    const std::string message(std::move(results[row]).Wait().status().message());
    for (const int other : {777, 888, 999}) {
      CHECK((message.find(Concat(other)) != std::string::npos) == (other == index));
    }
  }
}

TEST_CASE("Rows of unknown sizes run together only at sizes for which the proof holds") {
  serving::Server server({"localhost:0"});
  // Adds up pairs of neighbours. With an odd width, a pair would span two rows.
  const auto pairs = [](const Expr& x) {
    return Reshape(Tile(Sum(Reshape(x, {-1, 2}), {1}, true), {1, 2}), {2, -1});
  };
  Must(server.BindGraph("f", "(int32[2,?])", pairs, {.max_wait = absl::InfiniteDuration()}));
  const auto client = StartAndConnect(server);
  Pending<Value> even = client->CallAsync("f", {Ints({1, 2})});
  CHECK(Must(client->Call("f", {Ints({10, 20})})) == Ints({30, 30}));
  CHECK(Get(even) == Ints({3, 3}));
  Pending<Value> odd = client->CallAsync("f", {Ints({1})});
  CHECK(Must(client->Call("f", {Ints({100})})) == Ints({200}));
  CHECK(Get(odd) == Ints({2}));
}

}  // namespace
}  // namespace muster::testing
