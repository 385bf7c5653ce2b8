// Stacks for tests.
#pragma once

#include <atomic>
#include <memory>

#include "muster/executors/layers.h"
#include "muster/executors/pool.h"
#include "muster/kernels/standard_ops.h"
#include "tests/executors/support/calls.h"

namespace muster::testing {

inline std::shared_ptr<Executor> Federating(FederatingOptions options,
                                            std::shared_ptr<Executor> eager = MakeEagerExecutor()) {
  auto server = MakeLambdaExecutor(MakeConcurrentExecutor(eager, options.scheduler));
  return MakeLambdaExecutor(
      MakeFederatingExecutor(server, MakeLambdaExecutor(eager), std::move(options)));
}

inline std::shared_ptr<Executor> Composing(std::vector<Worker> children, ComposingOptions options) {
  auto server = MakeLambdaExecutor(MakeConcurrentExecutor(MakeEagerExecutor()));
  return MakeLambdaExecutor(
      Must(MakeComposingExecutor(server, std::move(children), std::move(options))));
}

// A user's layer that forwards the five verbs, and has no direct caller.
class HandlesOnly : public Executor {
 public:
  explicit HandlesOnly(std::shared_ptr<Executor> child) : child_(std::move(child)) {}

  Handle CreateValue(Value value) override { return child_->CreateValue(std::move(value)); }
  Handle CreateCall(Handle function, std::optional<Handle> argument,
                    const CallOptions& options) override {
    return child_->CreateCall(std::move(function), std::move(argument), options);
  }
  Handle CreateTuple(std::vector<Handle> elements, Names names) override {
    return child_->CreateTuple(std::move(elements), std::move(names));
  }
  Handle CreateSelection(Handle source, Selector selector) override {
    return child_->CreateSelection(std::move(source), std::move(selector));
  }
  Pending<Value> Compute(Handle value, const CancelToken& cancel) override {
    return child_->Compute(std::move(value), cancel);
  }

 protected:
  const std::shared_ptr<Executor> child_;
};

// An op that passes an int32 through, and counts how often it has.
struct Counter {
  Counter() {
    auto table = std::make_shared<OpTable>(*StandardOps());
    table->Add(
        "Counted", "x -> y",
        [runs = runs](KernelContext& context) {
          ++*runs;
          context.SetOutput(0, context.TakeInput(0));
          return absl::OkStatus();
        },
        OpEffect::kStateful);
    ops = table;
  }

  static Expr Counted(const Expr& x) { return RawOp("Counted", {x}, {}, x.type()); }

  std::shared_ptr<std::atomic<int>> runs = std::make_shared<std::atomic<int>>(0);
  std::shared_ptr<const OpTable> ops;
};

// A float mean whose bits depend on the order of its sum, with noise, and a fold that cannot be
// merged.
inline Computation OrderSensitiveRound() {
  return Function("{int32}@CLIENTS", [](const Expr& x) {
    const Expr noisy = FederatedMap(x, [](const Expr& i) {
      return Exp(Cast(i % 17, DType::kFloat32)) * RandomNormal(Type::Tensor(DType::kFloat32, {8}));
    });
    const auto decay = [](const Expr& a, const Expr& b) { return a * 0.9 + b; };
    return Tuple(
        {FederatedMean(noisy), FederatedAggregate(noisy, Zeros(noisy.type().member()), decay, decay,
                                                  [](const Expr& s) { return s; })});
  });
}

}  // namespace muster::testing
