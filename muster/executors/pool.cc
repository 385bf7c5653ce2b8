#include "muster/executors/pool.h"

#include <set>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/composing/composing_runner.h"
#include "muster/executors/composing/executor_runner.h"
#include "muster/executors/internal/stack_parts.h"
#include "muster/executors/passes/pass_executor.h"

namespace muster {
namespace {

using internal::Child;
using internal::Children;

// A pass looks at each of its children after every event, so the work of a flat pool grows with the
// square of their number.
constexpr int kDefaultFanout = 100;

absl::StatusOr<Children> ToChildren(const std::vector<Worker>& workers,
                                    const FaultOptions& faults) {
  if (workers.empty()) return InvalidArgument("a pool needs at least one worker");
  if (faults.max_tries < 1)
    return InvalidArgument("max_tries must be at least 1, but is ", faults.max_tries);
  std::set<std::string_view> names;
  Children children;
  for (const Worker& worker : workers) {
    if (!worker.executor)
      return InvalidArgument("the worker ", Quote(worker.name), " has no executor");
    if (!worker.name.empty() && !names.insert(worker.name).second) {
      return InvalidArgument("the worker ", Quote(worker.name), " is listed twice");
    }
    children.push_back(
        std::make_shared<Child>(worker.name.empty() ? Concat("#", children.size()) : worker.name,
                                internal::MakeExecutorRunner(worker.executor)));
  }
  return children;
}

// Puts each `fanout` children under a middle layer, until that few are left.
Children JoinInTree(Children children, size_t fanout, const internal::Composition& middle) {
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

absl::StatusOr<std::shared_ptr<Executor>> MakeComposingExecutor(std::shared_ptr<Executor> server,
                                                                std::vector<Worker> children,
                                                                ComposingOptions options) {
  if (!server) return InvalidArgument("a composing executor needs a server");
  MUSTER_ASSIGN_OR_RETURN(Children checked, ToChildren(children, options.faults));
  if (!options.scheduler) options.scheduler = Scheduler::Default();
  auto runner = internal::MakeComposingRunner(std::move(checked),
                                              {server, options.scheduler, options.faults});
  return internal::MakePassExecutor(
      std::move(server), std::move(runner),
      {.num_clients = options.num_clients, .scheduler = options.scheduler});
}

absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeWorkerPoolFactory(std::vector<Worker> workers,
                                                                       PoolOptions options) {
  MUSTER_ASSIGN_OR_RETURN(Children children, ToChildren(workers, options.faults));
  MUSTER_ASSIGN_OR_RETURN(const auto parts, internal::StackParts::Make(options.local));
  internal::Composition composition{parts.server, parts.federating.scheduler, options.faults};
  if (!options.refresh) {
    const int fanout = options.local.max_fanout.value_or(kDefaultFanout);
    children = JoinInTree(std::move(children), fanout, composition);
  }
  composition.observer = parts.federating.observer;
  composition.refresh = std::move(options.refresh);
  return parts.MakeFactory(
      [runner = internal::MakeComposingRunner(std::move(children), composition)](
          int64_t /*num_clients*/) { return runner; });
}

}  // namespace muster
