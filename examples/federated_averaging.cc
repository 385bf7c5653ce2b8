// Federated averaging with a model of your own: a small network learns y = x * x from three
// clients, none of which sees the whole curve.
#include <cstdio>

#include "muster/builder/builder.h"
#include "muster/executors/context.h"

using namespace muster;

static Expr FirstWeights() {
  return 0.5 * RandomNormal(*Type::Parse("<in=float32[1,16],bias=float32[16],out=float32[16,1]>"));
}

static Expr Loss(const Expr& w, const Expr& batch) {
  const Expr hidden = Tanh(MatMul(batch["x"], w["in"]) + w["bias"]);
  return Mean(Square(MatMul(hidden, w["out"]) - batch["y"]));
}

static Expr TrainClient(const Expr& weights, const Expr& batches) {
  return Reduce(batches, Tuple({{"w", weights}, {"loss", 0.0}}), [](const Expr& s, const Expr& b) {
    const Expr loss = Loss(s["w"], b);
    return Tuple({{"w", s["w"] - 0.05 * Gradient(loss, s["w"])}, {"loss", loss}});
  });
}

static Expr RunRound(const Expr& weights, const Expr& data) {
  return FederatedMean(FederatedMap(Tuple({FederatedBroadcast(weights), data}), TrainClient));
}

static Value ClientData(float least) {
  Tensor x = Tensor::Allocate(DType::kFloat32, {20, 1}).value();
  Tensor y = Tensor::Like(x);
  for (int i = 0; i < 20; ++i) {
    const float point = x.mutable_data<float>()[i] = least + static_cast<float>(i * 7 % 20) / 20;
    y.mutable_data<float>()[i] = point * point;
  }
  return Sequence::FromSlices(Value::Tuple({x, y}, {"x", "y"}), /*batch_size=*/10).value();
}

int main() {
  const Context context(MakeLocalExecutorFactory().value(), /*seed=*/1);
  Value weights = Value::AtServer(context.Invoke(Build(FirstWeights).value()).value());
  const Value data = Value::AtClients({ClientData(-1), ClientData(-0.5), ClientData(0)});
  const Computation round = Build(*Value::Tuple({weights, data}).GetType(), RunRound).value();

  float loss = 0;
  for (int number = 1; number <= 500; ++number) {
    const Value state = context.Invoke(round, Value::Tuple({weights, data})).value().member();
    weights = Value::AtServer(*state.Find("w"));
    loss = state.Find("loss")->tensor().scalar<float>();
    if (number % 100 == 0) std::printf("round %d: loss %.5f\n", number, loss);
  }
  return loss < 0.01 ? 0 : 1;
}
