// Builds a stack layer by layer, and drives it with the five verbs.
#include <iostream>

#include "muster/builder/builder.h"
#include "muster/executors/layers.h"

int main() {
  using namespace muster;
  const auto eager = MakeEagerExecutor();
  const auto stack = MakeLambdaExecutor(
      MakeFederatingExecutor(/*server=*/MakeLambdaExecutor(MakeConcurrentExecutor(eager)),
                             /*clients=*/MakeLambdaExecutor(eager), {.num_clients = 3}));

  const absl::StatusOr<Computation> bounds = Build("{int32}@CLIENTS", [](const Expr& x) {
    return Tuple({{"low", FederatedMin(x)}, {"high", FederatedMax(x)}});
  });
  if (!bounds.ok()) {
    std::cerr << bounds.status() << '\n';
    return 1;
  }

  // None of these waits, and nothing runs until Compute.
  const Handle both = stack->CreateCall(stack->CreateValue(*bounds),
                                        stack->CreateValue(Value::AtClients({4, 9, 2})));
  const Handle high = stack->CreateSelection(both, "high");

  const absl::StatusOr<Value> result =
      stack->Compute(high, CancelToken::After(absl::Seconds(30))).Wait();
  std::cout << (result.ok() ? result->ToString() : result.status().ToString()) << '\n';
  return result.ok() && *result == Value::AtServer(9) ? 0 : 1;
}
