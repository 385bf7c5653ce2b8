// Which children have the data that the clients of a pass refer to.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "muster/executors/composing/client_groups.h"
#include "muster/executors/composing/pool_view.h"

namespace muster::internal {

// Groups the clients by the children that have their data on a worker of this numerics class, in
// order of each group's first client. The answers are to a query that locates their references.
std::vector<ClientGroup> GroupByHolders(const ClientRange& range, const Answers& answers,
                                        const std::string& numerics);

// The references of the clients whose data more than one worker holds.
std::vector<Value> FindReplicated(const Value& references, const WorkerInfo& info);

// A client whose data is held only by workers of other classes than the run's.
struct IncompatibleClient {
  int64_t offset;
  std::string holder;
  std::string numerics;
};
std::optional<IncompatibleClient> FindIncompatibleClient(int64_t num_clients,
                                                         const Answers& answers,
                                                         const std::string& numerics);

}  // namespace muster::internal
