// Federated averaging for a classifier, as computations that any executor can run.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "muster/learning/algorithm.h"
#include "muster/learning/classifier.h"
#include "muster/values/computation.h"

namespace muster {

struct FedAvgOptions {
  // Of one example: [feature], [height,width] or [height,width,channel].
  Shape input;
  int classes = 0;

  // Each client makes so many passes of plain SGD over its batches, in their order.
  int64_t epochs = 1;
  double learning_rate = 0.1;

  Algorithm algorithm;
  // uint8 pixels are divided by 255, and float32 numbers are taken as they are.
  DType dtype = DType::kUInt8;

  // Adds ids={int64}@CLIENTS to the round's parameter. A client's random draws then follow from
  // the invocation's key and its id, whoever else is in the cohort. Without ids they follow from
  // its position.
  bool takes_ids = false;
};

// W is the type of the weights, and B is `batches`. S is the server's state: W, or if the server
// has momentum a tuple that starts with W.
struct FedAvg {
  const Value& WeightsIn(const Value& state) const { return has_momentum ? state[0] : state; }

  // <x=uint8[?,height,width],y=int32[?]>*, or the like.
  Type batches;

  // ( -> S)
  Computation initialize;

  // (<state=S@SERVER,data={B}@CLIENTS> -> <state=S,loss=float32,dropped=int64>@SERVER). The
  // clients' updates, and their loss while they trained, are averaged by their numbers of examples.
  // A client whose update is not finite has no weight in either, and is counted in `dropped`. The
  // call fails with INVALID_ARGUMENT if no client is left, or if the new state would not be finite.
  Computation round;

  // (<weights=W,data=B> -> int64): how many examples are classified rightly.
  Computation count_correct;

  bool has_momentum = false;
};

// Writes the round that a Trainer runs, as one computation. Fails with INVALID_ARGUMENT for an
// option out of range, for an algorithm that keeps state for its clients, and as Build does.
absl::StatusOr<FedAvg> BuildFedAvg(const Classifier& model, const FedAvgOptions& options);

}  // namespace muster
