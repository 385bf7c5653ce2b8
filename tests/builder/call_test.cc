#include <set>

#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

using X = const Expr&;

// Their names follow from their content.
std::set<std::string> FunctionsOf(const Computation& leaf) {
  std::set<std::string> names;
  for (const GraphFunction& function : leaf.As<Computation::Leaf>()->graph.functions()) {
    names.insert(function.name);
  }
  return names;
}

TEST_CASE("a call of one graph may stand in a loop, and gives the graph that its body would") {
  const auto step = [](X total, X i) {
    return If(i > int64_t{1}, [&] { return total + i * i; }, [&] { return total; });
  };
  const Computation built = Must(Build("<int64,int64>", step));
  const Computation called = Must(Build("int64", [&](X n) {
    return Reduce(Count(0, n), int64_t{0}, [&](X both) { return Call(built, both); });
  }));
  CHECK(Must(Invoke(called, int64_t{4})) == Value(int64_t{4 + 9}));
  const Computation direct =
      Must(Build("int64", [&](X n) { return Reduce(Count(0, n), int64_t{0}, step); }));
  CHECK(FunctionsOf(called) == FunctionsOf(direct));
}

TEST_CASE("a called graph keeps its assertions, and draws anew at each call") {
  const Computation noisy = Must(Build("float32", [](X x) {
    Assert(x > 0, "not positive");
    return x + RandomNormal(x.type());
  }));
  const Computation twice =
      Must(Build("float32", [&](X x) { return Equal(Call(noisy, x), Call(noisy, x)); }));
  CHECK(Must(Invoke(twice, 1.0F)) == Value(false));
  CHECK_ERROR(Invoke(twice, -1.0F), kInvalidArgument, "not positive");
}

TEST_CASE("an assertion in a called graph's branch still runs when a gradient is taken") {
  const Computation checked = Must(Build("float32", [](X x) {
    const auto square = [&] {
      Assert(x < 5, "too large");
      return x * x;
    };
    return If(x > 0, square, [&] { return x; });
  }));
  const Computation slope =
      Must(Build("float32", [&](X x) { return Gradient(Call(checked, x), x); }));
  CHECK(Must(Invoke(slope, 3.0F)) == Value(6.0F));
  CHECK_ERROR(Invoke(slope, 7.0F), kInvalidArgument, "too large");
}

TEST_CASE("a call has no gradient through a raw op") {
  const Computation raw = Must(Build("float32[2,2]", [](X x) {
    return RawOp("Sum", {x, Range(0, 2)}, {{"T", x.dtype()}}, Type::Tensor(x.dtype()));
  }));
  CHECK_ERROR(Build("float32[2,2]", [&](X x) { return Gradient(Call(raw, x), x); }), kUnimplemented,
              "Sum");
}

TEST_CASE("a called graph's variables are fresh for each call, so it cannot stand in a loop") {
  const Computation counting = Must(Build("int32", [](X x) {
    const Variable count(0);
    count.AssignAdd(x);
    return count.Read();
  }));
  CHECK(Must(Invoke(Must(Build([&] { return Call(counting, Call(counting, 3)); })))) == Value(3));
  CHECK_ERROR(
      Build([&] { return Reduce(Count(0, 2), 1, [&](X x, X) { return Call(counting, x); }); }),
      kInvalidArgument, "inside a graph");
}

}  // namespace
}  // namespace muster::testing
