#include "tests/builder/gradient_cases.h"

#include <functional>
#include <random>

#include "muster/builder/builder.h"

namespace muster::testing {
namespace {

using X = const Expr&;

Expr Positive(X x) { return Square(x) + 0.5; }
Expr Indices(const Shape& shape, std::initializer_list<int32_t> values) {
  return Constant(Tensor::Vector(values).Reshaped(shape).value());
}

std::vector<GradientCase> ElementwiseCases() {
  std::vector<GradientCase> cases;
  const std::vector<std::pair<std::string, Expr (*)(X)>> unary = {
      {"Abs", Abs},
      {"Sign", Sign},
      {"Square", Square},
      {"Exp", Exp},
      {"Expm1", Expm1},
      {"Sin", Sin},
      {"Cos", Cos},
      {"Erf", Erf},
      {"Floor", Floor},
      {"Ceil", Ceil},
      {"Round", Round},
      {"Relu", Relu},
      {"Elu", Elu},
      {"Selu", Selu},
      {"Gelu", Gelu},
      {"Sigmoid", Sigmoid},
      {"Softplus", Softplus},
      {"Softsign", Softsign},
      {"Tanh", Tanh},
      {"Softmax", Softmax},
      {"LogSoftmax", LogSoftmax},
      {"ZerosLike", ZerosLike},
      {"Relu6", [](X x) { return Relu6(6 * x); }},
      {"LeakyRelu", [](X x) { return LeakyRelu(x, 0.25F); }},
      {"Neg", [](X x) { return -x; }},
      {"Sqrt", [](X x) { return Sqrt(Positive(x)); }},
      {"Rsqrt", [](X x) { return Rsqrt(Positive(x)); }},
      {"Log", [](X x) { return Log(Positive(x)); }},
      {"Log1p", [](X x) { return Log1p(Positive(x)); }},
      {"Clip", [](X x) { return Clip(x, -0.5, 0.5); }},
      {"Dropout", [](X x) { return Dropout(x, 0.4); }},
      {"reuse", [](X x) { return x * x + x; }}};
  for (const auto& [name, function] : unary) cases.push_back({name, {{3, 4}}, function});

  const std::vector<std::pair<std::string, Expr (*)(X, X)>> binary = {
      {"+", [](X a, X b) { return a + b; }},
      {"-", [](X a, X b) { return a - b; }},
      {"*", [](X a, X b) { return a * b; }},
      {"/", [](X a, X b) { return a / Positive(b); }},
      {"%", [](X a, X b) { return (3 * a) % Positive(b); }},
      {"FloorDivide", [](X a, X b) { return FloorDivide(a, Positive(b)); }},
      {"DivideOrZero", [](X a, X b) { return DivideOrZero(a, Positive(b)); }},
      {"Pow", [](X a, X b) { return Pow(Positive(a), b); }},
      {"Minimum", Minimum},
      {"Maximum", Maximum},
      {"Where", [](X a, X b) { return Where(a * b > 0, a, b); }}};
  const std::vector<std::vector<Shape>> broadcasts = {
      {{2, 3}, {2, 3}}, {{2, 3}, {3}}, {{}, {2, 3}}, {{2, 1, 3}, {4, 1}}, {{1, 3}, {2, 3}}};
  for (const auto& [name, function] : binary) {
    for (const std::vector<Shape>& shapes : broadcasts) cases.push_back({name, shapes, function});
  }
  cases.push_back(
      {"Cast", {{3}}, [](X x) { return Cast(Cast(x, DType::kFloat32), x.dtype()); }, 1e-2, 1e-3});
  return cases;
}

std::vector<GradientCase> ArrayCases() {
  std::vector<GradientCase> cases = {
      {"Reshape", {{2, 6}}, [](X x) { return Reshape(x, {-1, 2, 2}); }},
      {"ExpandDims", {{2, 3}}, [](X x) { return ExpandDims(x, -2); }},
      {"Squeeze", {{2, 1, 3}}, [](X x) { return Squeeze(x, 1); }},
      {"EnsureShape", {{2, 3}}, [](X x) { return EnsureShape(x, {2, 3}); }},
      {"BroadcastTo", {{3, 1}}, [](X x) { return BroadcastTo(x, {2, 3, 4}); }},
      {"Transpose", {{2, 3, 4}}, [](X x) { return Transpose(x, {1, 2, 0}); }},
      {"Concatenate", {{2, 3}, {1, 3}}, [](X a, X b) { return Concatenate({a, b, a}); }},
      {"Concatenate -1", {{2, 3}, {2, 1}}, [](X a, X b) { return Concatenate({a, b}, -1); }},
      {"Stack", {{2, 3}, {2, 3}}, [](X a, X b) { return Stack({a, b, a}, 1); }},
      {"Slice", {{4, 5}}, [](X x) { return Slice(x, {1, 2}, {-1, 2}); }},
      {"Pad", {{2, 3}}, [](X x) { return Pad(x, {{1, 0}, {2, 1}}); }},
      {"Tile", {{2, 3}}, [](X x) { return Tile(x, {2, 3}); }},
      {"Gather", {{4, 3}}, [](X x) { return Gather(x, Indices({3}, {2, 0, 2})); }},
      {"Gather inner",
       {{2, 3, 2}},
       [](X x) { return Gather(x, Indices({2, 2}, {2, 0, 2, 1}), 1); }},
      {"Gather one", {{2, 3}}, [](X x) { return Gather(x, 1, -1); }},
      {"second order", {{2, 3}}, [](X x) { return Gradient(Mean(Sin(x) * x), x); }},
  };
  for (const auto reduce : {Sum, Mean, Min, Max}) {
    for (const std::vector<int>& axes : std::vector<std::vector<int>>{{}, {0}, {-1, 0}, {1}}) {
      for (const bool keep : {false, true}) {
        cases.push_back({"reduction", {{2, 3, 2}}, [=](X x) { return reduce(x, axes, keep); }});
      }
    }
  }
  return cases;
}

std::vector<GradientCase> NetworkCases() {
  std::vector<GradientCase> cases = {
      {"SparseSoftmaxCrossEntropy",
       {{3, 4}},
       [](X x) { return SparseSoftmaxCrossEntropy(x, Indices({3}, {3, 0, 1})); }},
      {"SoftmaxCrossEntropy", {{3, 4}, {3, 4}}, SoftmaxCrossEntropy},
      {"SigmoidCrossEntropy", {{3, 4}, {3, 4}}, SigmoidCrossEntropy},
      {"HuberLoss", {{3, 4}, {3, 4}}, [](X a, X b) { return HuberLoss(a, b); }},
  };
  for (const MatMulOptions turn :
       {MatMulOptions{false, false}, {false, true}, {true, false}, {true, true}}) {
    const Shape a = turn.transpose_a ? Shape{3, 2} : Shape{2, 3};
    const Shape b = turn.transpose_b ? Shape{4, 3} : Shape{3, 4};
    const auto product = [=](X left, X right) { return MatMul(left, right, turn); };
    cases.push_back({"MatMul", {a, b}, product});
    cases.push_back({"batch MatMul", {a.WithLeading(2), b}, product});
    cases.push_back({"batch MatMul", {a.WithLeading(1), b.WithLeading(2)}, product});
  }
  const Shape images{2, 5, 4, 2};
  for (const Padding padding : {Padding::kSame, Padding::kValid}) {
    for (const int stride : {1, 2}) {
      cases.push_back({"Conv2D", {images, {3, 2, 2, 3}}, [=](X x, X f) {
                         return Conv2D(x, f, {stride, 1}, padding);
                       }});
      cases.push_back({"DepthwiseConv2D", {images, {2, 2, 2, 2}}, [=](X x, X f) {
                         return DepthwiseConv2D(x, f, stride, padding);
                       }});
      cases.push_back({"MaxPool", {images}, [=](X x) { return MaxPool(x, 2, stride, padding); }});
      cases.push_back(
          {"AveragePool", {images}, [=](X x) { return AveragePool(x, {3, 2}, stride, padding); }});
    }
  }
  return cases;
}

// The last state of `count` steps.
Expr Iterate(X count, X initial, const std::function<Expr(X, X)>& step) {
  return While(
      Tuple({0, initial}), [&](X i, X) { return i < count; },
      [&](X i, X state) { return Tuple({i + 1, step(i, state)}); })[1];
}

Expr Attention(X tokens, X projection) {
  const Expr length = SizeAlong(tokens, 0);
  const Expr heads = Transpose(Reshape(MatMul(tokens, projection), {length, 2, 3}), {1, 0, 2});
  const Expr positions = Range(0, length);
  const Expr visible = BroadcastTo(positions <= ExpandDims(positions, 1), {2, length, length});
  const Expr scores = Where(visible, MatMul(heads, heads, {.transpose_b = true}), -1e9);
  return Reshape(Transpose(MatMul(Softmax(scores), heads), {1, 0, 2}), {length, -1});
}

std::vector<GradientCase> ControlCases() {
  std::vector<GradientCase> cases = {
      {"attention", {{3, 4}, {4, 6}}, Attention},
      {"recurrence",
       {{4, 2, 3}, {3, 3}},
       [](X inputs, X w) {
         const Expr first = Zeros({SizeAlong(inputs, 1), 3}, w.dtype());
         return Iterate(SizeAlong(inputs, 0), first, [&](X t, X state) {
           return Tanh(MatMul(state, w) + Squeeze(Slice(inputs, {t, 0, 0}, {1, -1, -1}), 0));
         });
       }},
      {"no iterations",
       {{3}, {3}},
       [](X x, X w) { return Iterate(0, x, [&](X, X state) { return state * w; }); }},
      {"states that swap",
       {{3}},
       [](X x) {
         const Expr zero = StopGradient(ZerosLike(x));
         const auto rotate = [](X, X s) { return Tuple({Sin(s[1]), s[2] * s[2], s[0] + 1}); };
         return Iterate(5, Tuple({zero, zero, x}), rotate)[0];
       }},
      {"a state that grows",
       {{2}, {}},
       [](X x, X w) {
         return Iterate(3, x, [&](X, X s) { return Concatenate({s * w, Sin(s)}); });
       }},
      {"nested loops",
       {{3}, {3}},
       [](X x, X w) {
         return Iterate(3, x, [&](X i, X outer) {
           return Iterate(i, outer, [&](X, X inner) { return Sin(inner * w) + outer; });
         });
       }},
      {"branches in a loop",
       {{3}, {3}},
       [](X x, X w) {
         return Iterate(4, x, [&](X i, X s) {
           return Case(i, {[&] { return s * w; }, [&] { return w + Cos(s); }, [&] { return s; }});
         });
       }},
      {"calls",
       {{3}, {3}},
       [](X x, X w) {
         const auto layer = [&](X input) { return Tuple({Tanh(input * w), input}); };
         const Expr first = CallFunction(x, layer);
         return CallFunction(first[0], layer)[0] * first[1];
       }},
      {"the gradient of a branch",
       {{3}},
       [](X x) {
         return Gradient(
             Sum(If(ElementCount(x) > 0, [&] { return Sin(x) * x; }, [&] { return x; })), x);
       }},
      {"a gradient inside a loop",
       {{3}, {3}},
       [](X x, X w) {
         return Iterate(2, w, [&](X, X s) { return s - 0.1 * Gradient(Sum(Sin(s * x)), s); });
       }},
      {"a variable that a loop changes",
       {{3}},
       [](X x) {
         const Variable scale(Constant(1, x.dtype()));
         return Iterate(3, x,
                        [&](X, X s) {
                          scale.AssignAdd(0.5);
                          return Sin(s * scale.Read());
                        }) *
                scale.Read();
       }},
      {"Dropout in a call",
       {{3, 4}},
       [](X x) { return CallFunction(x, [](X y) { return Square(Dropout(y, 0.5)); }); }},
      {"Dropout in a branch in nested loops",
       {{3, 4}, {4}},
       [](X x, X w) {
         return Iterate(3, x, [&](X, X outer) {
           return Iterate(2, outer, [&](X j, X s) {
             return s + If(
                            j > 0, [&] { return Sin(Dropout(s, 0.5) * w); },
                            [&] { return w * s * RandomNormal(ShapeOf(s), s.dtype()) / 4; });
           });
         });
       }},
      {"Dropout in a loop in a branch",
       {{3, 4}},
       [](X x) {
         const auto loop = [&] {
           return Iterate(2, x, [](X, X s) { return s + Sin(Dropout(s, 0.5)); });
         };
         const auto plain = [&] { return x; };
         return If(ElementCount(x) > 0, loop, plain) * If(ElementCount(x) < 0, loop, plain);
       }},
  };
  for (const int limit : {0, 9}) {
    cases.push_back({"If", {{3}, {3}}, [=](X a, X b) {
                       return If(
                           Sum(Square(a)) > limit, [&] { return a * b; }, [&] { return Exp(b); });
                     }});
  }
  return cases;
}

}  // namespace

std::vector<Value> GradientCase::Point() const {
  std::mt19937 random(7);
  std::uniform_real_distribution uniform(-1.5, 1.5);
  std::vector<Value> point;
  for (const Shape& shape : inputs) {
    Tensor input = Tensor::Allocate(DType::kFloat64, shape).value();
    for (double& x : input.mutable_values<double>()) x = uniform(random);
    point.emplace_back(input);
  }
  return point;
}

Type GradientCase::Parameter(bool rows_known) const {
  std::vector<Type> types;
  for (const Shape& shape : inputs) {
    const bool is_filter = shape.rank() == 4 && !types.empty();
    const bool known = rows_known || shape.empty() || is_filter;
    types.push_back(
        Type::Tensor(DType::kFloat64, known ? shape : shape.AxesFrom(1).WithLeading(-1)));
  }
  return Type::Tuple(types);
}

Expr GradientCase::Scalar(X x) const {
  const Expr y = function(x.elements());
  return Sum(Reshape(y, {-1}) * Sin(Cast(Range(1, ElementCount(y) + 1), y.dtype())));
}

std::vector<GradientCase> GradientCases() {
  std::vector<GradientCase> all;
  for (const auto& family : {ElementwiseCases(), ArrayCases(), NetworkCases(), ControlCases()}) {
    all.insert(all.end(), family.begin(), family.end());
  }
  return all;
}

}  // namespace muster::testing
