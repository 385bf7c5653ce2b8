// What a pool asks its workers, apart from running ranges. A coordinator passes the question on,
// and answers for all of its own workers.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "muster/executors/support/passes/input_versions.h"

namespace muster::internal {

// The way that a request has come, which keeps it from going round a cycle of coordinators.
struct Route {
  // The ids of the coordinators that it must not reach: those that it has passed, and those that
  // they use directly. Without the latter, coordinators that all list each other would try every
  // path among them.
  std::vector<int64_t> excluded;
  int64_t depth = 0;  // How many pools it has passed.
};

struct WorkerQuery {
  bool asks_about_data() const { return !locate.elements().empty() || !identify.empty(); }

  Route route;
  Value locate;                 // A tuple of members, whose data is to be found.
  std::vector<Value> identify;  // Inputs, whose versions are wanted.
};

// The answer to a query, for one worker or for all those of a coordinator.
struct WorkerInfo {
  // All the workers of one numerics class.
  struct Workers {
    int64_t threads = 0;
    // For each member to locate, how many of them hold its data: 0, 1, or 2 for several.
    std::vector<uint8_t> copies;
  };

  // Adds the answer of a child, to the same query.
  void Merge(const WorkerInfo& other, std::string_view child);

  std::map<std::string, Workers> by_numerics;
  InputVersions versions;

  // The workers that are left out because they do not answer, each with its error; and whether one
  // of them has simply not had the time yet.
  std::string absent;
  bool awaits_answer = false;

  // An error that fails the call and is no loss of a worker, such as a resolver's exception.
  absl::Status failure;
};

}  // namespace muster::internal
