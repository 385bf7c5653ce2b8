// The members of a cluster.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster::cluster {

// Plain data, as in ClusterSpec{{{"ps", {{0, "localhost:2222"}}}}}.
struct ClusterSpec {
  // Reads "ps=HOST:PORT;worker=HOST:PORT,HOST:PORT", which numbers each job's tasks from 0. A task
  // may also be written NUMBER@HOST:PORT, and those after it count on from there. Fails with
  // INVALID_ARGUMENT for a bad name or address, and for a job or a task that is given twice.
  static absl::StatusOr<ClusterSpec> Parse(std::string_view text);

  // Fails with INVALID_ARGUMENT for a bad job name, task number or address.
  absl::Status Check() const;

  // As Parse reads it.
  std::string ToString() const;

  // For each job, the address of each of its tasks. The numbers may have gaps.
  std::map<std::string, std::map<int, std::string>> jobs;
};

}  // namespace muster::cluster
