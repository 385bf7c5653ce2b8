// A model whose updates a test can choose. Each client has a point, and in a round it moves the
// weights all the way there.
#pragma once

#include <array>
#include <vector>

#include "muster/builder/builder.h"
#include "muster/learning/trainer.h"
#include "tests/support/status.h"

namespace muster::testing {

// The first two numbers are one tensor of the model, and the third is another.
using Point = std::array<float, 3>;

inline TrainerOptions PointOptions() {
  return {.optimizer = Optimizer::Sgd(1), .batch_size = 2, .shuffle = false};
}

// The weights start at zero. Clients have one and two rows in turn.
inline absl::StatusOr<Trainer> PointTrainer(const std::vector<Point>& points,
                                            const TrainerOptions& options) {
  const Model model = Must(BuildModel(
      {.name = "point",
       .weights = Value::Tuple({Tensor::Vector<float>({0, 0}), Tensor::Vector<float>({0})},
                               {"first", "second"}),
       .batch = Type::Tensor(DType::kFloat32, {-1, 3}),
       .loss = [](const Expr& weights, const Expr& rows) {
         return Sum(Square(Concatenate({weights[0], weights[1]}) - Mean(rows, {0}))) / 2;
       }}));
  std::vector<ClientData> clients;
  for (const Point& point : points) {
    const int64_t rows = 1 + std::ssize(clients) % 2;
    Tensor data = Must(Tensor::Allocate(DType::kFloat32, {rows, 3}));
    for (int64_t i = 0; i < data.size(); ++i) data.mutable_data<float>()[i] = point[i % 3];
    clients.push_back({std::move(data)});
  }
  return Trainer::Create(model, std::move(clients), options);
}

inline Point PointOf(const Trainer& trainer) {
  const Value weights = trainer.tensors().weights;
  const float* const first = weights[0].tensor().data<float>();
  return {first[0], first[1], weights[1].tensor().scalar<float>()};
}

}  // namespace muster::testing
