#include <thread>

#include "tests/builder/run.h"

namespace muster::testing {
namespace {

using X = const Expr&;

TEST_CASE("operators compute, and know their types") {
  struct Case {
    Body body;
    std::string type;
    std::string value;
  };
  const std::vector<Case> cases = {
      {[](X x) { return 1 + 2 * x - x / 2; }, "float32[2,3]", "[[2.5,4,5.5],[7,8.5,10]]"},
      {[](X x) { return x > 1 && !(x >= 5) && NotEqual(x, 3); }, "bool[2,3]",
       "[[false,true,false],[true,false,false]]"},
      {[](X x) { return Tuple({All(x > 0), Any(x < 0 || x <= 1), All(IsFinite(x / 0))}); },
       "<bool,bool,bool>", "<true,true,false>"},
      {[](X x) { return -Cast(x, DType::kInt64) % 4; }, "int64[2,3]", "[[3,2,1],[0,3,2]]"},
      {[](X x) { return Sum(x, {-1}, true); }, "float32[2,1]", "[[6],[15]]"},
      {[](X x) { return Tuple({ArgMax(x), ArgMin(x, 0)}); }, "<int32[2],int32[3]>",
       "<[2,2],[0,0,0]>"},
      {[](X x) { return MatMul(x, x, {.transpose_b = true}); }, "float32[2,2]",
       "[[14,32],[32,77]]"},
      {[](X x) { return Reshape(Transpose(x), {-1}); }, "float32[6]", "[1,4,2,5,3,6]"},
      {[](X x) { return Slice(Concatenate({x, x}, 1), {1, 2}, {1, -1}); }, "float32[1,4]",
       "[[6,4,5,6]]"},
      {[](X x) { return Stack({0, Max(x), 0.5}); }, "float32[3]", "[0,6,0.5]"},
      {[](X x) { return Pad(Tile(Gather(x, 0, 1), {2}), {{1, 0}}); }, "float32[5]", "[0,1,4,1,4]"},
      {[](X x) { return OneHot(Range(0, SizeAlong(x, 0)), 3, DType::kInt32); }, "int32[2,3]",
       "[[1,0,0],[0,1,0]]"},
      {[](X x) {
         return 2 * Tuple({{"a", Min(x)}, {"b", Tuple({Mean(x)})}}) + Tuple({1, Tuple({2})});
       },
       "<a=float32,b=<float32>>", "<a=3,b=<9>>"},
      {[](X) { return Tuple({1 + Expr(0.5), Expr(1) + int64_t{2}, Cast(0.1, DType::kFloat64)}); },
       "<float32,int64,float64>", "<1.5,3,0.1>"},
      {[](X x) { return Tuple({true, Any(x > 0) && false}); }, "<bool,bool>", "<true,false>"},
      {[](X) { return Zeros(*Type::Parse("<str,bool[1]>")); }, "<str,bool[1]>", "<'',[false]>"},
      {[](X x) { return MaxPool(Reshape(x, {1, 2, 3, 1}), 2, 2, Padding::kSame); },
       "float32[1,1,2,1]", "[[[[5],[6]]]]"},
  };
  for (const Case& test : cases) {
    CAPTURE(test.value);
    CHECK(Must(Build("float32[2,3]", test.body)).type()->result().ToString() == test.type);
    CHECK(Run(Floats({2, 3}, {1, 2, 3, 4, 5, 6}), test.body).ToString() == test.value);
  }
}

TEST_CASE("a type error names the operator and both types") {
  struct Case {
    std::string op;
    std::string a;
    std::string b;
    Body body;
  };
  const auto add = [](X a, X b) { return a + b; };
  const std::vector<Case> cases = {
      {"operator +", "float32[2]", "int32[2]", add},
      {"operator +", "float32[2]", "float32[3]", add},
      {"operator +", "<a=int32>", "<b=int32>", add},
      {"operator +", "float32@SERVER", "float32", add},
      {"operator +", "int32*", "int32", add},
      {"operator /", "int32", "int32[1]", [](X a, X b) { return a / b; }},
      {"MatMul", "float32[?,3]", "float32[4,2]", [](X a, X b) { return MatMul(a, b); }},
      {"MatMul", "float32[3]", "float32[3,2]", [](X a, X b) { return MatMul(a, b); }},
      {"Conv2D", "float32[?,8,8,3]", "float32[3,3,1,4]", [](X a, X b) { return Conv2D(a, b); }},
      {"Concatenate", "int32[2,3]", "int32[2,4]", [](X a, X b) { return Concatenate({a, b}); }},
      {"SparseSoftmaxCrossEntropy", "float32[2,3]", "int32[3]", SparseSoftmaxCrossEntropy},
      {"SigmoidCrossEntropy", "float32[?,1]", "float32[?]", SigmoidCrossEntropy},
      {"FederatedZip", "int32@SERVER", "{bool}@CLIENTS", [](X both) { return FederatedZip(both); }},
      {"Chain", "int32*", "int64*", Chain},
      {"If", "int32", "float32[2]",
       [](X a, X b) { return If(a > 0, [&] { return a; }, [&] { return b; }); }},
      {"Reduce", "int32", "float32",
       [](X a, X b) { return Reduce(Count(0, 2), a, [&](X, X) { return b; }); }},
  };
  for (const Case& test : cases) {
    CHECK_ERROR(Build(Concat("<", test.a, ",", test.b, ">"), test.body), kInvalidArgument, test.op,
                test.a, test.b);
  }
}

TEST_CASE("other mistakes fail the build, with their cause") {
  const std::vector<std::pair<Body, std::string>> cases = {
      {[](X x) { return x["z"]; }, "has no element 'z'"},
      {[](X x) { return x[2]; }, "has no element 2"},
      {[](X, X, X z) { return z; }, "a function of 3 parameters"},
      {[](X n, X) { return n * 0.5; }, "int32 cannot hold the number 0.5"},
      {[](X n, X) { return Cast(n, DType::kUInt8) + 256; }, "uint8 cannot hold the number 256"},
      {[](X, X m) { return Sum(m, {2}); }, "has no axis 2"},
      {[](X, X m) { return Sum(m, {1, -1}); }, "repeated"},
      {[](X, X m) { return Reshape(m, {4, -1}); }, "cannot have the shape [4,-1]"},
      {[](X, X m) { return Reshape(m, {-1, -1}); }, "cannot have the shape"},
      {[](X, X m) { return Slice(m, {1, 0}, {2, 1}); }, "not within float32[2,3]"},
      {[](X, X m) { return Transpose(m, {0, 0}); }, "no order"},
      {[](X, X m) { return BroadcastTo(m, {3}); }, "does not broadcast"},
      {[](X, X m) { return MaxPool(Reshape(m, {1, 2, 3, 1}), 3, 1); }, "does not fit"},
      {[](X n, X) { return Tuple({{"a", n}, {"a", n}}); }, "'a'"},
      // The first error is reported, though nothing uses it.
      {[](X n, X m) { return (Relu(n), Sum(m, {5})); }, "Relu"},
  };
  for (const auto& [body, cause] : cases) {
    CHECK_ERROR(Build("<n=int32,m=float32[2,3]>", body), kInvalidArgument, cause);
  }
  CHECK_ERROR(Build("float33", [](X x) { return x; }), kInvalidArgument);
}

TEST_CASE("an expression stays in its body, unless it is constant") {
  Expr leaked;
  Must(Build("int32", [&](X x) { return leaked = x + 1; }));
  CHECK_ERROR(Build([&] { return leaked; }), kInvalidArgument, "outside the body");
  CHECK_ERROR(Build([&] { return leaked * 2; }), kInvalidArgument, "outside the body");
  CHECK_ERROR(RandomNormal(Type::Tensor(DType::kFloat32)).status(), kInvalidArgument,
              "inside Build");
  Must(Build("int32", [](X x) {
    CHECK_ERROR(Build([&] { return x; }), kInvalidArgument, "another Build");
    return x;
  }));

  const Expr six = Constant(Value(2)) * 3;
  CHECK(Run(1, [&](X x) { return x + six; }) == Value(7));
}

TEST_CASE("one body gives one computation, on any thread") {
  const auto build = [] {
    return Build("int64*", [](X numbers) {
      const Variable total(int64_t{0});
      return Reduce(numbers, total.Read(), [](X a, X b) { return a + b; });
    });
  };
  absl::StatusOr<Computation> other;
  std::thread thread([&] { other = build(); });
  const absl::StatusOr<Computation> own = build();
  thread.join();
  CHECK(Must(own) == Must(other));
}

TEST_CASE("a long chain needs no deep stack") {
  CHECK(Run(0, [](Expr x) {
          const Expr one = 1;
          for (int i = 0; i < 50000; ++i) x = x + one;
          return x;
        }) == Value(50000));
}

TEST_CASE("random draws follow the key, and differ from each other") {
  const Type type = Must(Type::Parse("<float32[1000],float32[1000]>"));
  const Computation draw = Must(Build([&] {
    const Expr uniform = RandomUniform(type);
    return Tuple({Mean(uniform[0]), Mean(Square(RandomNormal(type)[0])),
                  All(Equal(uniform[0], uniform[1]))});
  }));
  const auto with_seed = [&](uint64_t seed) {
    return Must(Invoke(draw, std::nullopt, {.key = RandomKey::FromSeed(seed)}));
  };
  const Value first = with_seed(1);
  CHECK(first == with_seed(1));
  CHECK_FALSE(first == with_seed(2));
  CHECK(first[0].tensor().scalar<float>() == Approx(0.5).margin(0.05));
  CHECK(first[1].tensor().scalar<float>() == Approx(1).margin(0.2));
  CHECK(first[2] == Value(false));
}

}  // namespace
}  // namespace muster::testing
