#include <utility>

#include "muster/base/status.h"
#include "muster/executors/factory.h"
#include "muster/executors/internal/local_runner.h"
#include "muster/executors/internal/stack_parts.h"

namespace muster {

absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeLocalExecutorFactory(LocalOptions options) {
  MUSTER_ASSIGN_OR_RETURN(const auto parts, internal::StackParts::Make(std::move(options)));
  return parts.MakeFactory(
      [runner = internal::MakeLocalRunner(parts.clients, parts.federating)](int64_t) { return runner; });
}

}  // namespace muster
