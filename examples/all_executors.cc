// Stacks all six executors by hand, with a layer of its own that quantises the clients' updates.
//
//   driver:  lambda -> composing -> server:   lambda -> concurrent -> eager
//                                -> children: a worker here, and a remote executor to another
//   worker:  lambda -> federating -> server:  lambda -> concurrent -> eager
//                                 -> clients: quantiser -> lambda -> eager
#include <algorithm>
#include <cmath>
#include <iostream>
#include <utility>

#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/executors/call_origin.h"
#include "muster/executors/layers.h"
#include "muster/executors/pool.h"
#include "muster/service/remote.h"
#include "muster/service/server.h"

namespace {

using namespace muster;

// Rounds each float to one of 255 levels, as sending it in one byte would.
Value Quantize(Value update) {
  if (update.is_tuple()) {
    std::vector<Value> parts;
    for (const Value& part : update.elements()) parts.push_back(Quantize(part));
    return Value::Tuple(std::move(parts), update.names());
  }
  if (!update.is_tensor() || update.tensor().dtype() != DType::kFloat32) return update;
  Tensor tensor = update.tensor();
  tensor.MakeUnique();
  float largest = 0;
  for (const float x : tensor.values<float>()) largest = std::max(largest, std::abs(x));
  const float step = largest / 127;
  for (float& x : tensor.mutable_values<float>()) x = step > 0 ? std::round(x / step) * step : x;
  return tensor;
}

// An update is what an aggregate takes in. The clients' other results, and the sums, stay exact.
class QuantizingCaller final : public DirectCaller {
 public:
  explicit QuantizingCaller(std::shared_ptr<DirectCaller> child) : child_(std::move(child)) {}

  absl::StatusOr<Value> Call(const Value& function, std::optional<Value> argument,
                             const RandomKey& key, const CancelToken& cancel) override {
    if (CurrentCallOrigin().role == CallRole::kAccumulate) {
      std::vector<Value> state_and_update = std::move(*argument).TakeParts();
      state_and_update[1] = Quantize(std::move(state_and_update[1]));
      argument = Value::Tuple(std::move(state_and_update));
    }
    return child_->Call(function, std::move(argument), key, cancel);
  }

 private:
  const std::shared_ptr<DirectCaller> child_;
};

// It goes directly below a federating executor, which uses only its direct caller. The child must
// have one too.
class Quantizer final : public Executor {
 public:
  explicit Quantizer(std::shared_ptr<Executor> child) : child_(std::move(child)) {}

  std::shared_ptr<DirectCaller> direct_caller() override {
    return std::make_shared<QuantizingCaller>(child_->direct_caller());
  }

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
  void Close() override { child_->Close(); }

 private:
  const std::shared_ptr<Executor> child_;
};

std::shared_ptr<Executor> MakeServerStack() {
  return MakeLambdaExecutor(MakeConcurrentExecutor(MakeEagerExecutor()));
}

std::shared_ptr<Executor> MakeWorker(int64_t num_clients) {
  const auto clients = std::make_shared<Quantizer>(MakeLambdaExecutor(MakeEagerExecutor()));
  return MakeLambdaExecutor(
      MakeFederatingExecutor(MakeServerStack(), clients, {.num_clients = num_clients}));
}

absl::StatusOr<Value> SumOfUpdates() {
  MUSTER_ASSIGN_OR_RETURN(const auto server, Server::Start(MakeWorker(2)));
  MUSTER_ASSIGN_OR_RETURN(const auto remote, MakeRemoteExecutor(server->address()));
  // It is given no number of clients, so it has the 1 + 2 of its children.
  MUSTER_ASSIGN_OR_RETURN(
      const auto composing,
      MakeComposingExecutor(MakeServerStack(), {{"here", MakeWorker(1)}, {"there", remote}}, {}));
  const auto stack = MakeLambdaExecutor(composing);

  MUSTER_ASSIGN_OR_RETURN(const Computation round,
                          Build("{float32}@CLIENTS", [](const Expr& scales) {
                            const auto update = [](const Expr& scale) {
                              return scale * Constant(Tensor::Vector({127.0F, 10.4F}));
                            };
                            return FederatedSum(FederatedMap(scales, update));
                          }));
  const Handle scales = stack->CreateValue(Value::AtClients({1.0F, 2.0F, 4.0F}));
  return stack->Compute(stack->CreateCall(stack->CreateValue(round), scales)).Wait();
}

}  // namespace

int main() {
  const absl::StatusOr<Value> sum = SumOfUpdates();
  std::cout << (sum.ok() ? sum->ToString() : sum.status().ToString()) << '\n';
  // Without the layer, the second number would be 72.8.
  return sum.ok() && *sum == Value::AtServer(Tensor::Vector({889.0F, 70.0F})) ? 0 : 1;
}
