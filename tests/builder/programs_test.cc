#include "tests/builder/programs.h"

#include "muster/builder/support/reductions.h"
#include "muster/kernels/standard_ops.h"
#include "tests/builder/run.h"

namespace muster::testing {
namespace {

using X = const Expr&;

TEST_CASE("control flow, state and sequences") {
  for (const Program& program : GraphPrograms()) {
    DYNAMIC_SECTION(program.name) {
      CHECK(Run(program.argument, program.body).ToString() == program.expected);
    }
  }
}

TEST_CASE("federated operators give one result, lowered to aggregates or not") {
  for (const Program& program : FederatedPrograms()) {
    DYNAMIC_SECTION(program.name) {
      CHECK(Run(program.argument, program.body).ToString() == program.expected);
      const Computation built = Must(Build(Must(program.argument.GetType()), program.body));
      const Computation lowered = Must(LowerToAggregates(built));
      CHECK(lowered.type() == built.type());
      CHECK(Must(Invoke(lowered, program.argument)).ToString() == program.expected);
      CHECK_THAT(lowered.ToString(),
                 !Catch::Matches(".*federated_(sum|mean|weighted_mean|min|max)\\(.*"));
    }
  }
}

TEST_CASE("a computation is written plainly") {
  CHECK(Must(Build("{float32}@CLIENTS", FederatedMean)).ToString() ==
        "(argument -> federated_mean(argument))");
  CHECK(Must(Build("<{float32}@CLIENTS,{int32}@CLIENTS>", FederatedWeightedMean)).ToString() ==
        "(argument -> federated_weighted_mean(argument))");
}

TEST_CASE("with no clients, a reduction reports its zero") {
  const auto empty = [](std::string_view uri, std::string_view member) {
    const internal::Reduction parts = Must(internal::MakeReduction(uri, Must(Type::Parse(member))));
    return Must(Invoke(parts.report, Must(Invoke(parts.zero)))).ToString();
  };
  CHECK(empty("federated_sum", "<a=int32[2],b=float64>") == "<a=[0,0],b=0>");
  CHECK(empty("federated_min", "<uint8,int64,float16>") == "<255,9223372036854775807,65504>");
  CHECK(empty("federated_max", "<uint8,int8,float32>") == "<0,-128,-3.4028235e+38>");
  CHECK_THAT(empty("federated_mean", "float32"), Catch::Contains("nan"));
}

TEST_CASE("a misplaced value is refused") {
  const std::vector<std::pair<Body, std::string>> cases = {
      {[](X s, X, X) { return FederatedSum(s); },
       "FederatedSum: expected {int32}@CLIENTS, not int32@SERVER"},
      {[](X, X c, X) { return FederatedBroadcast(c); },
       "expected int32@SERVER, not {int32}@CLIENTS"},
      {[](X, X c, X) { return FederatedMean(c); }, "FederatedMean: expected tensors of floating"},
      {[](X, X, X v) { return FederatedSum(v); }, "float32[?] must be fully known"},
      {[](X, X c, X v) { return FederatedWeightedMean(c, v); }, "cannot weigh int32 by float32[?]"},
      {[](X s, X, X) { return FederatedValue(s, Placement::kClients); },
       "expected an unplaced value"},
      {[](X, X, X) { return FederatedMap(1, Square); }, "expected a federated value, not int32"},
      {[](X s, X c, X) { return FederatedMap(c, [&](X) { return s; }); },
       "cannot use int32@SERVER"},
      {[](X s, X c, X) { return FederatedSelect(c, s, s, [](X a, X) { return a; }); },
       "the keys must be"},
      {[](X, X, X v) { return FederatedSecureSum(v, 1); }, "expected tensors of integers"},
      {[](X s, X, X) { return If(Expr(1) > 0, [&] { return s; }, [&] { return s; }); },
       "inside a graph"},
      {[](X, X c, X) { return Call(*Build("float32", Square), c); },
       "must be float32, not {int32}@CLIENTS"},
      {[](X, X c, X) {
         const Variable outside(0);
         return FederatedMap(c, [&](X) { return outside.Read(); });
       },
       "lives in one graph"},
      {[](X s, X, X) { return (Assert(Expr(1) > 0, "lost"), s); }, "Assert would never run"},
  };
  for (const auto& [body, cause] : cases) {
    CHECK_ERROR(Build("<int32@SERVER,{int32}@CLIENTS,{float32[?]}@CLIENTS>", body),
                kInvalidArgument, cause);
  }
}

TEST_CASE("an effect runs though nothing reads it") {
  const Computation checked = Must(Build("int32", [](X n) {
    Assert(n > 0, "n must be positive");
    return n;
  }));
  CHECK(Must(Invoke(checked, 1)) == Value(1));
  CHECK_ERROR(Invoke(checked, 0), kInvalidArgument, "n must be positive");
  CHECK_ERROR(Build([] { return (Variable(0).Assign(0.5), 1); }), kInvalidArgument, "Assign",
              "0.5");
}

TEST_CASE("a user's own op can be used by name, in a function too") {
  const auto ops = std::make_shared<OpTable>(*StandardOps());
  ops->Add("Swap", "a, b -> first, second", [](KernelContext& call) {
    call.SetOutput(0, call.input(1));
    call.SetOutput(1, call.input(0));
    return absl::OkStatus();
  });
  const Computation swap = Must(Build("<int32,int32>", [](X pair) {
    return CallFunction(pair, [](X x) { return RawOp("Swap", {x}, {}, x.type()); });
  }));
  const Context context(Must(MakeLocalExecutorFactory({.engine = {.ops = ops}})));
  CHECK(Must(context.Invoke(swap, Value::Tuple({1, 2}))).ToString() == "<2,1>");
  CHECK_ERROR(Invoke(swap, Value::Tuple({1, 2})), kUnimplemented, "Swap");
}

TEST_CASE("a sequence can be an argument and a result") {
  const Value rows = Must(Sequence::FromSlices(
      Value::Tuple({Tensor::Vector({1, 2}), Tensor::Vector({0.5F, 1.5F})}, {"z", "a"})));
  const Value mapped = Run(rows, [](X all) {
    return Map(all, [](X row) { return Tuple({{"y", row["a"]}, {"b", -row["z"]}}); });
  });
  CHECK(Join(Must(ReadSequence(mapped.sequence(), 9)), " ") == "<y=0.5,b=-1> <y=1.5,b=-2>");
}

}  // namespace
}  // namespace muster::testing
