// For a layer that carries passes to its clients by its own means, one client at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "muster/executors/factory.h"
#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// Up to this many clients, each is a block of the merge tree, and so can run apart from the others.
inline constexpr int64_t kMostSeparateClients = 128;

// Runs passes on this process's threads. Fails as MakeLocalExecutorFactory does.
absl::StatusOr<std::shared_ptr<PassRunner>> MakeLocalPassRunner(LocalOptions options);

// Stacks whose server is in this process, and whose passes all go to one runner. `make_runner` is
// called once, with what calls functions in this process.
absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeFactoryWithRunner(
    LocalOptions options,
    const std::function<std::shared_ptr<PassRunner>(std::shared_ptr<DirectCaller>)>& make_runner);

// The references to data among the given members of the client at this offset.
std::vector<Value> DataReferencesOf(const Pass& pass, int64_t offset);

// What the client at this offset must run. An ordered fold becomes a kForward sink, since the
// client lacks the state of those before it. The pass has at most kMostSeparateClients clients.
Pass SliceForClient(const Pass& pass, int64_t offset);

// The results of the whole pass, from the value of each sink in each client's slice. A client that
// has none is left out of the folds; a sink that does not fold then fails. The bits are those of a
// local pass. It makes its calls on this thread.
std::vector<SinkResult> CombineClients(const Pass& pass,
                                       std::vector<std::optional<std::vector<Value>>> clients,
                                       DirectCaller& caller, const CancelToken& cancel);

}  // namespace muster::internal
