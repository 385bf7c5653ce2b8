// Which children have the data that the clients of a pass refer to.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "muster/executors/composing/client_groups.h"
#include "muster/executors/composing/pool_view.h"

namespace muster::internal {

// For each client of the pass, a tuple of the data that its given members refer to. Nothing if none
// do.
std::optional<Value> FindDataReferences(const Pass& pass);

// Groups the clients by the children that have their data on a worker of this numerics class, in
// order of each group's first client. The answers are to an inquiry that locates their references.
std::vector<ClientGroup> GroupByHolders(const ClientRange& range, const Answers& answers,
                                        const std::string& numerics);

// The references of the clients whose data more than one worker holds.
std::vector<Value> FindReplicated(const Value& references, const Survey& survey);

// A client whose data is held only by workers of other classes than the run's.
struct StrandedClient {
  int64_t offset;
  std::string holder;
  std::string numerics;
};
std::optional<StrandedClient> FindStrandedClient(int64_t num_clients, const Answers& answers,
                                                 const std::string& numerics);

}  // namespace muster::internal
