#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/composing/composing_executor.h"
#include "muster/executors/factory.h"
#include "muster/executors/federating/federating_executor.h"
#include "muster/executors/internal/stack_parts.h"

namespace muster {
namespace {

using internal::PassRunner;

// Groups of at most `fanout` clients, under as many layers as it takes. A runner holds nothing of
// its clients, so all the children in one layer can be the same one.
std::shared_ptr<PassRunner> StackInTree(std::shared_ptr<PassRunner> runner, int64_t num_clients,
                                        int64_t fanout, const internal::StackParts& parts) {
  for (int64_t count = num_clients; count > fanout;) {
    count = (count - 1) / fanout + 1;
    const auto child = std::make_shared<internal::Child>("this process", std::move(runner),
                                                         parts.federating.scheduler->threads());
    runner = internal::MakeComposingRunner(
        internal::Children(std::min(count, fanout), child),
        {.server = parts.server, .scheduler = parts.federating.scheduler, .in_process = true});
  }
  return runner;
}

}  // namespace

absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeLocalExecutorFactory(LocalOptions options) {
  MUSTER_ASSIGN_OR_RETURN(const auto parts, internal::StackParts::Make(options));
  // A tree would only cut the groups of a device short.
  return parts.MakeFactory(
      [parts, fanout = options.engine.device ? std::nullopt : options.max_fanout,
       leaf = internal::MakeLocalRunner(parts.clients, parts.federating, options.engine.device)](
          int64_t num_clients) {
        return fanout ? StackInTree(leaf, num_clients, *fanout, parts) : leaf;
      });
}

}  // namespace muster
