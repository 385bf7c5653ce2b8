// An op that replaces a standard one runs wherever a graph names it.
#include <memory>
#include <string>
#include <utility>

#include "muster/engine/op_table.h"
#include "muster/executors/context.h"
#include "muster/kernels/standard_ops.h"
#include "tests/executors/support/calls.h"

namespace muster::testing {
namespace {

Context Replacing(const std::string& op, std::string_view signature, Kernel kernel) {
  auto ops = std::make_shared<OpTable>(*StandardOps());
  ops->Add(op, signature, std::move(kernel));
  return Context(Must(MakeLocalExecutorFactory({.engine = {.ops = ops}})));
}

absl::Status AddHundred(KernelContext& context) {
  Tensor x = context.TakeInput(0);
  x.MakeUnique();
  for (float& element : x.mutable_values<float>()) element += 100;
  context.SetOutput(0, std::move(x));
  return absl::OkStatus();
}

Tensor Matrix(float element) { return Must(Tensor::Scalar(element).Reshaped({1, 1})); }

TEST_CASE("No standard op counts as replaced") {
  for (const std::string& name : StandardOps()->Names()) {
    if (StandardOps()->IsReplaced(name)) FAIL_CHECK(name << " is added twice");
  }
  CHECK(StandardOps()->Find("Reshape") != nullptr);
}

TEST_CASE("A replaced op is not fused away") {
  const Context context = Replacing("Relu", "features -> activations", AddHundred);
  const Tensor bias = Tensor::Vector({1.F});
  const Attrs floats = {{"T", DType::kFloat32}};
  const Body in_a_chain = [](const Expr& x) { return Relu(x * x + 1); };
  const Body after_a_product = [&](const Expr& x) {
    return Relu(RawOp("BiasAdd", {MatMul(x, x), Constant(bias)}, floats, x.type()));
  };
  const Body fused_by_grappler = [&](const Expr& x) {
    Attrs attrs = floats;
    attrs["fused_ops"] = std::vector<Attr>{"BiasAdd", "Relu"};
    attrs["num_args"] = int64_t{1};
    return RawOp("_FusedMatMul", {x, x, Constant(bias)}, attrs, x.type());
  };
  for (const Body& body : {in_a_chain, after_a_product, fused_by_grappler}) {
    const Computation function = Function("float32[1,1]", body);
    CHECK(Must(Invoke(function, Matrix(3))) == Value(Matrix(10)));
    CHECK(Must(context.Invoke(function, Matrix(3))) == Value(Matrix(110)));
  }
}

TEST_CASE("A replaced op is not taken for an identity") {
  const Context context = Replacing("StopGradient", "input -> output", AddHundred);
  CHECK(Must(context.Invoke(Function("float32", StopGradient), 1.F)) == Value(101.F));
}

TEST_CASE("The proof of a merge does not assume the meaning of a replaced op") {
  // It appends a digit, so only a fold in client order gives 1234.
  const Context context = Replacing("Maximum", "x, y -> z", [](KernelContext& kernel) {
    const int digits = 10 * kernel.input(0).scalar<int>() + kernel.input(1).scalar<int>();
    kernel.SetOutput(0, Tensor::Scalar(digits));
    return absl::OkStatus();
  });
  const Computation aggregate = Function("{int32}@CLIENTS", [](const Expr& x) {
    const auto larger = [](const Expr& a, const Expr& b) { return Maximum(a, b); };
    return FederatedAggregate(x, 0, larger, larger, [](const Expr& state) { return state; });
  });
  CHECK(Must(Invoke(aggregate, Numbers(4, 1))) == Value::AtServer(4));
  CHECK(Must(context.Invoke(aggregate, Numbers(4, 1))) == Value::AtServer(1234));
}

TEST_CASE("An op that gives graphs their structure cannot be replaced") {
  const Context context =
      Replacing("Switch", "data, pred -> output_false, output_true", AddHundred);
  CHECK_ERROR(context.Invoke(Function("float32", Square), 1.F), kInvalidArgument, "Switch",
              "cannot be replaced");
}

}  // namespace
}  // namespace muster::testing
