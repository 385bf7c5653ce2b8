#include "muster/tools/flags/pool_flags.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/service/worker_pool.h"
#include "muster/tools/flags/flag_values.h"

namespace muster::internal {

std::vector<Flag> PoolFlags::After(std::vector<Flag> flags) {
  const std::vector<Flag> own = {
      {"--workers", &workers_,
       "Run the clients on these workers: HOST:PORT or unix:PATH, with commas between"},
      {"--worker-timeout",
       &timeout_seconds_,
       "Seconds after which a silent worker counts as lost",
       {{1, 86400}}},
      {"--patience",
       &patience_seconds_,
       "Seconds to wait for a worker when none is left",
       {{0, 1e9}}},
      {"--allow-missing-clients", &allow_missing_clients_,
       "Finish a round without the clients whose data no worker has"}};
  return Joined({std::move(flags), Grouped(kHeading, own)});
}

absl::StatusOr<std::shared_ptr<ExecutorFactory>> PoolFlags::MakeFactory(
    const LocalOptions& local, const std::optional<TlsOptions>& tls) const {
  if (!workers_ && allow_missing_clients_)
    return InvalidArgument("--allow-missing-clients needs --workers");
  if (!workers_) return MakeLocalExecutorFactory(local);

  // Half the time passes before the ping, and half in waiting for its answer.
  const RemoteOptions remote{.tls = tls, .keepalive = absl::Seconds(timeout_seconds_ / 2)};
  PoolOptions options{.local = local, .faults = {.patience = absl::Seconds(patience_seconds_)}};
  if (allow_missing_clients_) {
    options.faults.on_missing_clients = [](const Shortfall& shortfall) {
      LogWarning(shortfall.contributed, " of ", shortfall.expected,
                 " clients contributed; no worker has the data of the others");
    };
  }
  return ConnectWorkerPool(SplitList(*workers_), remote, std::move(options));
}

}  // namespace muster::internal
