// Federated averaging for a classifier, as computations that any executor can run.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "muster/learning/classifier.h"
#include "muster/values/computation.h"

namespace muster {

struct FedAvgOptions {
  // Of one uint8 image: [height,width] or [height,width,channel].
  Shape image;
  int classes = 0;

  // Each client makes so many passes of plain SGD over its batches, in their order.
  int64_t epochs = 1;
  double learning_rate = 0.1;
};

// W is the type of the weights, and B is `batches`.
struct FedAvg {
  // <x=uint8[?,height,width],y=int32[?]>*
  Type batches;

  // ( -> W)
  Computation initialize;

  // (<weights=W@SERVER,data={B}@CLIENTS> -> <weights=W,loss=float32>@SERVER): the clients' new
  // weights, and their loss while they trained, averaged by their numbers of examples.
  Computation round;

  // (<weights=W,data=B> -> int64): how many examples are classified rightly.
  Computation count_correct;
};

// Fails with INVALID_ARGUMENT for an option out of range, and as Build does.
absl::StatusOr<FedAvg> BuildFedAvg(const Classifier& model, const FedAvgOptions& options);

}  // namespace muster
