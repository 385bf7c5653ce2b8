// The server's part in a round, as expressions.
#pragma once

#include "muster/builder/expr.h"
#include "muster/learning/round/round_plan.h"

namespace muster::internal {

// The server's state: <weights,buffers,algorithm,aggregator>.
Expr FirstServerState(const RoundPlan& plan, const Expr& weights, const Expr& buffers);

// The same tuple, with only what the clients get of the last two.
Expr Broadcast(const RoundPlan& plan, const Expr& state);

// The *totals* of a cohort have the type of a client's message (client.h), with each weighted value
// multiplied by its weight.
Expr MergeTotals(const Expr& first, const Expr& second);
// From the clients' packed messages, of this type before they were packed, to totals@SERVER.
Expr AddUp(const Expr& messages, const Type& message);

// Gives <state,figures>, and asserts that the state is finite. `aggregated` is the <value,weight>
// for the aggregator: the totals' own, or those that were gathered. `clients` is a float64 count.
Expr UpdateServer(const RoundPlan& plan, const Expr& state, const Expr& totals,
                  const Expr& aggregated, const Expr& clients);

inline constexpr std::string_view kNoClientIsLeft =
    "no client is left, because no client's update is finite; the learning rate may be too high, "
    "or "
    "the data may hold NaN or infinity";

}  // namespace muster::internal
