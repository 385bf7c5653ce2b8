// A round, as the computations that a trainer invokes.
#pragma once

#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "muster/learning/round/round_plan.h"

namespace muster::internal {

// client.h and server.h describe the types. The clients' part is apart from the server's so that a
// cohort can train in several parts, and so that a privacy mechanism can stand between the two.
struct CompiledRound {
  // Under privacy, `released` gives the type of what the server sees of the aggregator's sum.
  static absl::StatusOr<CompiledRound> Create(const RoundPlan& plan,
                                              const std::function<Type(const Type&)>& released);

  // (<weights,buffers> -> <server=state,client=state>)
  Computation initialize;

  // (state -> model), with the model packed.
  Computation broadcast;

  // (<model,round,frozen,data,id,own> -> <totals@SERVER,kept@CLIENTS>), with every argument at the
  // clients. `round` has the float64 rate of each group, and then the int64 seed of the shuffles.
  // `own` is <state,attacks,staleness>, and `kept` is <state,aggregated>. Each has the
  // empty tuple for a part that the plan does not need, and is itself that if it needs none.
  Computation train;

  // ( -> totals) and (<totals,totals> -> totals)
  Computation no_totals;
  Computation merge;

  // (<state,totals,aggregated,clients> -> <state,figures>)
  Computation update;

  Type client_state;
  bool takes_own = false;
  bool keeps = false;
  bool gathers = false;
  int64_t bytes_down = 0;  // For each client.
};

// A round's totals with the aggregator's sum replaced.
Value WithAggregatorSum(const Value& totals, Value sum);

}  // namespace muster::internal
