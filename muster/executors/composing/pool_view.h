#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "muster/executors/composing/pool_state.h"

namespace muster::internal {

struct Answer {
  std::shared_ptr<Child> child;
  WorkerInfo info;
};
using Answers = std::vector<Answer>;  // In the order of the children.

WorkerInfo MergeAnswers(const Answers& answers);

// A pool's children as one request sees them: which of them it may use, and with how many threads.
// That depends on the request's route and numerics class, and on what coordinators say of their own
// workers. Not safe on several threads.
class PoolView {
 public:
  PoolView(std::shared_ptr<PoolState> pool, Route route)
      : pool_(std::move(pool)), route_(std::move(route)) {}

  const Children& children() const { return children_; }

  // Takes the pool's children anew. Coordinators that lacked workers become due for a query.
  void Refresh();

  // Only workers of this class can be used. Until it is set, none can.
  void set_numerics(std::string numerics) { numerics_ = std::move(numerics); }
  const std::string& numerics() const { return numerics_; }

  // The route of a request that goes on to this child.
  Route RouteTo(const Child& child) const;

  // The children that are healthy and are not on the route.
  Children Reachable() const;

  // A child that cannot answer is reported as failed, and left out.
  Pending<Answers> Ask(const Children& children, const WorkerQuery& query,
                       const CancelToken& cancel) const;

  // Whether a child has become reachable since all were asked for these answers.
  bool HasNewlyReachable(const Answers& answers) const;

  // The coordinators that should be asked for their workers. Each counts as being asked until its
  // answer is recorded or it is forgotten.
  Children TakeDueCoordinators();
  void Record(const Answer& answer);
  void Forget(const Child& child) { coordinators_.erase(&child); }

  // How many blocks the child can work on at once; 0 if it cannot be used now.
  int64_t ThreadsOf(const Child& child) const;

  // False if the child has failed or is known to be of no use. One that is yet to answer may serve.
  bool MayServe(const Child& child) const;

  // The numerics classes of the workers that have answered, directly or through coordinators.
  std::vector<std::string> Classes() const;

  // Whether some worker has neither answered nor failed. Its probe has a time limit.
  bool AwaitsAnswers() const;

  // Whether some worker is not healthy, here or behind a coordinator.
  bool HasAbsentWorkers() const;

  // For messages: each worker that is not healthy, with its error. DescribeUnusable adds those that
  // are healthy and cannot be used, with the reason.
  std::string DescribeAbsent() const;
  std::string DescribeUnusable() const;

  // Logs why each child that is healthy gets no work, if it gets none.
  void LogUnused() const;

 private:
  struct Coordinator {
    std::shared_ptr<Child> child;  // Keeps its address from being used again.
    std::optional<WorkerInfo> info;
    bool due = true;
    bool asking = false;
  };

  bool IsOnRoute(const Child::Profile& profile) const;
  const WorkerInfo* FindInfo(const Child& child) const;
  bool AwaitsAnswer(const Child& child) const;
  std::string WhyAbsent(const Child& child) const;
  std::string WhyUnused(const Child& child) const;

  const std::shared_ptr<PoolState> pool_;
  const Route route_;
  Children children_;
  std::string numerics_;
  absl::flat_hash_map<const Child*, Coordinator> coordinators_;
};

// Why a worker of the class `found` is of no use to a run of the class `wanted`, and the remedy.
std::string DescribeOtherNumerics(std::string_view found, std::string_view wanted);

}  // namespace muster::internal
