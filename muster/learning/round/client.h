// One client's part in a round, as expressions.
#pragma once

#include "muster/builder/expr.h"
#include "muster/learning/round/round_plan.h"

namespace muster::internal {

// What a client is given. Those that the plan does not need may be left as the empty tuple.
struct ClientInputs {
  Expr model;      // <weights,buffers,algorithm,aggregator>, from Broadcast.
  Expr rates;      // A float64 for each group of the optimiser.
  Expr seed;       // int64, for the shuffles.
  Expr frozen;     // The model's.
  Expr data;       // A sequence of batches.
  Expr id;         // int64.
  Expr state;      // As FirstClientState gives it.
  Expr attacks;    // bool.
  Expr staleness;  // float64.
};

// The positions in a message's tally.
enum Tally : int { kExamples, kLossSum, kDropped, kBytes, kTallySize };

// <algorithm,aggregator,weights,buffers>, whose last two are the local layers.
Expr FirstClientState(const RoundPlan& plan, const Expr& weights, const Expr& buffers);

// The type of an aggregator's updates.
Type UpdateType(const RoundPlan& plan);

// Whether clients send their weights, whose mean is the next model, in place of how far they moved.
// That saves a pass over the weights at each client.
bool SendsWeights(const RoundPlan& plan);

// What a client sends. Any part may be empty:
//
//   own         <value=<update,buffers,mean>,weight>: what the server takes a weighted mean of
//   aggregated  <value,weight>: what the aggregator wants weighed, or gathered
//   sums        <algorithm,aggregator>: what is added up as it is
//   greatest    the integer buffers, as int64
//   tally       float64[kTallySize]
//
// With an aggregator, `own` has no update and no buffers. Under privacy only the aggregator's sum
// tells anything of the client. On sites, the integer buffers are among the values of `own`.
Expr Message(const Expr& own, const Expr& aggregated, const Expr& sums, const Expr& greatest,
             const Expr& tally);

// One that changes nothing when it is added to others.
Expr EmptyMessage(const Type& message);

// Trains, and gives <message,state>.
Expr RunClient(const RoundPlan& plan, const ClientInputs& inputs);

}  // namespace muster::internal
