// Adds an op to the standard ones, and calls it on each client.

#include <algorithm>
#include <iostream>
#include <memory>

#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "muster/kernels/standard_ops.h"

namespace {

// Moves each element towards zero by the attribute `amount`, and stops there.
absl::StatusOr<muster::Kernel> MakeShrink(muster::NodeInfo& node) {
  const float amount = node.Get("amount", 1.0F);
  if (!(amount >= 0)) return muster::InvalidArgument("amount must not be negative: ", amount);
  return [amount](muster::KernelContext& context) {
    muster::Tensor x = context.TakeInput(0);
    if (x.dtype() != muster::DType::kFloat32) {
      return muster::InvalidArgument("x must be float32, but is ", x.TypeString());
    }
    x.MakeUnique();  // Copies only if something else still reads it.
    for (float& value : x.mutable_values<float>()) value -= std::clamp(value, -amount, amount);
    context.SetOutput(0, std::move(x));
    return absl::OkStatus();
  };
}

absl::StatusOr<muster::Value> SumOfShrunk(muster::Value members) {
  auto ops = std::make_shared<muster::OpTable>(*muster::StandardOps());
  // The trait tells Muster that each element of y follows from the same element of x.
  ops->Add("Shrink", "x -> y", MakeShrink, {.elementwise = true});
  MUSTER_ASSIGN_OR_RETURN(auto factory, muster::MakeLocalExecutorFactory({.engine = {.ops = ops}}));

  const auto shrink = [](const muster::Expr& x) {
    return muster::RawOp("Shrink", {x}, {{"amount", 0.5F}}, x.type());
  };
  MUSTER_ASSIGN_OR_RETURN(const auto sum,
                          muster::Build("{float32}@CLIENTS", [&](const muster::Expr& values) {
                            return muster::FederatedSum(muster::FederatedMap(values, shrink));
                          }));
  return muster::Context(factory).Invoke(sum, std::move(members));
}

}  // namespace

int main() {
  const auto result = SumOfShrunk(muster::Value::AtClients({3.0F, 0.25F, -1.0F}));
  if (!result.ok()) {
    std::cerr << result.status() << '\n';
    return 1;
  }
  std::cout << result->ToString() << '\n';  // 2@SERVER
  return *result == muster::Value::AtServer(2.0F) ? 0 : 1;
}
