#include "muster/executors/pool.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/composing/composing_executor.h"
#include "muster/executors/internal/stack_parts.h"

namespace muster {
namespace {

using internal::Child;
using internal::Children;

// A pass looks at each of its children after every event, so the work of a flat pool grows with the
// square of their number.
constexpr int kDefaultFanout = 100;

// Puts each `fanout` children under a middle layer, until that few are left.
Children JoinInTree(Children children, size_t fanout, const internal::PoolSettings& middle) {
  while (children.size() > fanout) {
    Children parents;
    for (size_t first = 0; first < children.size(); first += fanout) {
      const std::span group =
          std::span(children).subspan(first, std::min(fanout, children.size() - first));
      parents.push_back(std::make_shared<Child>(
          Concat("the workers from ", group.front()->name(), " to ", group.back()->name()),
          internal::MakeComposingRunner({group.begin(), group.end()}, middle)));
    }
    children = std::move(parents);
  }
  return children;
}

}  // namespace

absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeWorkerPoolFactory(std::vector<Worker> workers,
                                                                       PoolOptions options) {
  MUSTER_ASSIGN_OR_RETURN(const auto parts, internal::StackParts::Make(options.local));
  MUSTER_ASSIGN_OR_RETURN(
      Children children, internal::ToChildren(workers, options.faults, parts.federating.scheduler));
  internal::PoolSettings settings{parts.server, parts.federating.scheduler, options.faults};
  if (!options.refresh) {
    const int fanout = options.local.max_fanout.value_or(kDefaultFanout);
    children = JoinInTree(std::move(children), fanout, settings);
  }
  settings.observer = parts.federating.observer;
  settings.refresh = std::move(options.refresh);
  return parts.MakeFactory([runner = internal::MakeComposingRunner(std::move(children), settings)](
                               int64_t /*num_clients*/) { return runner; });
}

}  // namespace muster
