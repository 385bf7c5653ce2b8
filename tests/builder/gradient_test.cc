#include <functional>
#include <set>

#include "muster/builder/internal/gradient_rules.h"
#include "muster/serialization/wire.h"
#include "tests/builder/gradient_cases.h"
#include "tests/builder/run.h"

namespace muster::testing {
namespace {

using X = const Expr&;

std::set<std::string> OpsIn(const Computation& leaf) {
  std::set<std::string> ops;
  for (const Node& node : leaf.As<Computation::Leaf>()->graph.nodes()) ops.insert(node.op);
  return ops;
}

// Gives the ops of the function.
std::set<std::string> CompareWithDifferences(const GradientCase& test, bool rows_known,
                                             const std::function<Expr(X)>& scalar) {
  const std::vector<Value> point = test.Point();
  const Type parameter = test.Parameter(rows_known);
  const Computation function = Must(Build(parameter, scalar));
  // One computation gives both, so that they share any random draws.
  const Computation both = Must(Build(parameter, [&](X x) {
    const Expr y = scalar(x);
    return Tuple({y, Gradient(y, x)});
  }));
  CHECK(both.type()->result().elements()[1] == parameter);
  const auto at = [&](const std::vector<Value>& inputs) {
    return Must(Invoke(both, Value::Tuple(inputs), {.key = RandomKey::FromSeed(1)}));
  };

  const Value gradients = at(point)[1];
  for (size_t input = 0; input < point.size(); ++input) {
    const Tensor& gradient = gradients[input].tensor();
    REQUIRE(gradient.shape() == test.inputs[input]);
    for (int64_t i = 0; i < gradient.size(); ++i) {
      const auto moved_by = [&](double step) {
        std::vector<Value> inputs = point;
        Tensor moved = point[input].tensor();
        moved.MakeUnique();
        moved.mutable_data<double>()[i] += step;
        inputs[input] = moved;
        return at(inputs)[0].tensor().scalar<double>();
      };
      const double slope = (moved_by(test.step) - moved_by(-test.step)) / (2 * test.step);
      CAPTURE(input, i);
      REQUIRE(gradient.data<double>()[i] == Approx(slope).margin(test.tolerance));
    }
  }
  return OpsIn(function);
}

TEST_CASE("each gradient agrees with finite differences") {
  std::set<std::string> tested;
  for (const GradientCase& test : GradientCases()) {
    for (const bool rows_known : {true, false}) {
      INFO(test.name << " of " << Join(test.inputs, ", ") << (rows_known ? "" : ", rows unknown"));
      tested.merge(CompareWithDifferences(test, rows_known, [&](X x) { return test.Scalar(x); }));
    }
  }
  for (const auto& rules : {internal::ElementwiseGradients(), internal::ArrayGradients(),
                            internal::NetworkGradients()}) {
    for (const auto& [op, rule] : rules) {
      INFO(op << " has no case");
      CHECK(tested.contains(std::string(op)));
    }
  }
}

TEST_CASE("each gradient passes through a Call of a saved computation") {
  for (const GradientCase& direct : GradientCases()) {
    // Call has no gradient through a variable, and need have none through a gradient.
    const bool takes_gradient =
        direct.name == "second order" || direct.name.find("gradient") != std::string::npos;
    if (takes_gradient || direct.name == "a variable that a loop changes") continue;
    for (const bool rows_known : {true, false}) {
      INFO(direct.name << " of " << Join(direct.inputs, ", ")
                       << (rows_known ? "" : ", rows unknown"));
      const Computation built =
          Must(Build(direct.Parameter(rows_known), [&](X x) { return direct.Scalar(x); }));
      const Computation loaded = Must(ParseComputation(Must(SerializeComputation(built))));
      CompareWithDifferences(direct, rows_known, [&](X x) { return Call(loaded, x); });
    }
  }
}

TEST_CASE("nothing flows through StopGradient, integers or unused inputs") {
  const Value result = Run(Value::Tuple({3.0F, 5.0F}, {"used", "unused"}), [](X x) {
    const Expr whole = Cast(Cast(x["used"], DType::kInt32), DType::kFloat32);
    return Gradient(x["used"] * StopGradient(x["used"]) + whole, x);
  });
  CHECK(result.ToString() == "<used=3,unused=0>");
}

TEST_CASE("only the gradients that are read are computed") {
  const Computation gradient = Must(Build("<float32[8,4],float32[4,2]>", [](X x, X w) {
    return Gradient(Mean(MatMul(x, w)), Tuple({x, w}))[1];
  }));
  const std::vector<Node>& nodes = gradient.As<Computation::Leaf>()->graph.nodes();
  CHECK(std::ranges::count(nodes, "MatMul", &Node::op) == 1);
  CHECK_FALSE(OpsIn(gradient).contains("Shape"));
}

TEST_CASE("a gradient with respect to a second copy of an expression is refused") {
  CHECK_ERROR(Build("float32", [](X x) { return Gradient(Square(x * 2), x * 2); }),
              kInvalidArgument, "equal expression");
  CHECK_ERROR(Build("float32", [](X x) { return Gradient(Square(x * 2), Tuple({x, x * 2})); }),
              kInvalidArgument, "equal expression");
  CHECK_ERROR(Build("float32",
                    [](X x) {
                      const Variable w(x);
                      return Gradient(Square(w.Read() - 3), w.Read());
                    }),
              kInvalidArgument, "read it once");
  CHECK_ERROR(Build("float32",
                    [](X x) {
                      const Variable w = Variable::Shared("w", x.type());
                      const Expr read = w.Read();
                      return Gradient(read * Variable::Shared("w", x.type()).Read(), read);
                    }),
              kInvalidArgument, "read it once");

  const Value gradients = testing::Run(5.F, [](X x) {
    const Variable w(x);
    const Variable unused(x);
    const Expr read = w.Read();
    const Expr first = x * 2;
    const Expr second = x * 2;
    const Expr y = Square(read - 3) * StopGradient(w.Read()) + 7 * first;
    return Gradient(y, Tuple({read, unused.Read(), first, second}));
  });
  CHECK(gradients.ToString() == "<20,0,7,0>");
}

TEST_CASE("a gradient reaches a constant that only a body reads") {
  const Value gradients = Run(3, [](X n) {
    const Expr w = Constant(2.F);
    const Expr power = While(
        Tuple({0, Constant(2.F)}), [&](X i, X) { return i < n; },
        [&](X i, X product) { return Tuple({i + 1, product * w}); })[1];
    const Expr chosen = If(n > 0, [&] { return 5 * w; }, [&] { return w; });
    const Expr called = CallFunction(n, [&](X) { return w; });
    return Tuple({Gradient(power, w), Gradient(chosen, w), Gradient(called, w)});
  });
  CHECK(gradients.ToString() == "<24,5,1>");
  CHECK_ERROR(Build("float32[2]",
                    [](X x) {
                      const Expr w = Constant(2.F);
                      return Gradient(Reduce(Slices(x), 0.0, [&](X a, X b) { return a + w * b; }),
                                      w);
                    }),
              kUnimplemented, "ReduceDataset");
}

TEST_CASE("the gradients of a loop share its one run, and repeat no effect") {
  const Value result = Run(2.F, [](X x) {
    const Variable steps(0);
    const Expr last = While(
        Tuple({0, 0.0, 0.0}), [](X i, X, X) { return i < 3; },
        [&](X i, X sum, X other) {
          steps.AssignAdd(1);
          // This state has no gradient, and none is asked of it.
          const Expr raw = RawOp("Neg", {other + x}, {{"T", x.dtype()}}, x.type());
          return Tuple({i + 1, sum + x * x, raw});
        });
    return Tuple({Gradient(last[1], x), Gradient(-last[1], x), last[2], steps.Read()});
  });
  CHECK(result.ToString() == "<12,-12,-2,3>");
}

TEST_CASE("a loop saves nothing unless its gradient is read") {
  const auto loop = [](X x) {
    return While(x, [](X y) { return y < 9; }, [](X y) { return y * y; });
  };
  const Computation unread = Must(Build("float32", [&](X x) {
    const Expr y = loop(x);
    return Tuple({y, Gradient(y, x)})[0];
  }));
  CHECK(unread == Must(Build("float32", loop)));
  CHECK_ERROR(Build("float32", [&](X x) { return Gradient(Gradient(loop(x), x), x); }),
              kUnimplemented, "the gradient of a While");
}

TEST_CASE("a gradient that cannot be taken is refused") {
  CHECK_ERROR(Build("float32[2]", [](X x) { return Gradient(x, x); }), kInvalidArgument, "Gradient",
              "float32[2]", "scalar");
  CHECK_ERROR(Build("<float32,int32>", [](X y, X x) { return Gradient(y, x); }), kInvalidArgument,
              "int32");
  CHECK_ERROR(Build("float32[2]",
                    [](X x) {
                      return Gradient(Reduce(Slices(x), 0.0, [](X a, X b) { return a + b; }), x);
                    }),
              kUnimplemented, "ReduceDataset");
  CHECK_ERROR(Build("float32", [](X x) { return Gradient(RawOp("Sum", {x}, {}, x.type()), x); }),
              kUnimplemented, "Sum");
}

}  // namespace
}  // namespace muster::testing
