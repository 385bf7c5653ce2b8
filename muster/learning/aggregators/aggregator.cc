#include "muster/learning/aggregator.h"

#include "muster/builder/math.h"

namespace muster {

Aggregator::Message Aggregator::Send(const ClientInput& client) const {
  return {.value = client.update, .weight = client.weight};
}

Aggregator::Result Aggregator::Combine(const ServerInput& server) const {
  return {MapLeaves(server.value,
                    [&](const Expr& sum) { return sum / Cast(server.weight, sum.dtype()); })};
}

}  // namespace muster
