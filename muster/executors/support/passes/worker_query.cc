#include "muster/executors/support/passes/worker_query.h"

#include <algorithm>

#include "muster/base/status.h"
#include "muster/executors/support/pool_errors.h"

namespace muster::internal {

void WorkerInfo::Merge(const WorkerInfo& other, std::string_view child) {
  for (const auto& [numerics, added] : other.by_numerics) {
    Workers& workers = by_numerics[numerics];
    workers.threads += added.threads;
    workers.copies.resize(added.copies.size());
    for (size_t i = 0; i < added.copies.size(); ++i) {
      workers.copies[i] = std::min(workers.copies[i] + added.copies[i], 2);
    }
  }
  versions.Merge(other.versions, child);
  awaits_answer |= other.awaits_answer;
  failure.Update(IsOwnFailure(other.failure) ? other.failure
                                             : Annotate(other.failure, "worker ", child));
}

}  // namespace muster::internal
