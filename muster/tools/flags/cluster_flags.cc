#include "muster/tools/flags/cluster_flags.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/cluster/worker.h"
#include "muster/rpc/support/transport.h"
#include "muster/tools/flags/flag_values.h"

namespace muster::internal {

std::vector<Flag> ClusterFlags::After(std::vector<Flag> flags) {
  const std::vector<Flag> own = {
      {"--cluster", &cluster_,
       "For sessions that bring no cluster, as in 'ps=HOST:PORT;worker=HOST:PORT,HOST:PORT'"},
      {"--job", &job_, "This worker's job in --cluster"},
      {"--task", &task_, "Its number in that job, whose port is then the default", {{0, 1e9}}},
      {"--cpu-devices", &cpu_devices_, "The devices that it has in a session", {{1, 1024}}},
      {"--peers", &peers_,
       "Whom a session may have it dial besides loopback: HOST, HOST:PORT, NETWORK/BITS, "
       "unix:PATH or *, with commas between"},
      {"--peer-timeout",
       &peer_timeout_seconds_,
       "Seconds after which a silent task fails its session's steps",
       {{1, 86400}}}};
  return Joined({std::move(flags), Grouped("Cluster sessions", own)});
}

std::optional<int> ClusterFlags::OwnPort() const {
  absl::StatusOr<cluster::ClusterSpec> spec = cluster::ClusterSpec::Parse(cluster_);
  if (!spec.ok()) return std::nullopt;
  const absl::StatusOr<Address> own = Address::Parse(spec->jobs[job_][task_]);
  return own.ok() && !own->is_unix() ? std::optional(own->port) : std::nullopt;
}

absl::StatusOr<std::unique_ptr<Server>> ClusterFlags::StartServer(
    std::shared_ptr<ExecutorFactory> factory, const ServerOptions& options,
    const std::optional<TlsOptions>& to_peers) {
  if (cluster_.empty() != job_.empty() || (cluster_.empty() && task_ != 0)) {
    return InvalidArgument("--cluster and --job go together, and --task needs both");
  }
  cluster::WorkerOptions worker{.devices = {cpu_devices_, options.engine, options.seed},
                                .job = job_,
                                .task = task_,
                                .peers = SplitList(peers_),
                                .lease = options.lease,
                                .max_sessions = options.max_sessions};
  const absl::StatusOr<cluster::ClusterSpec> spec = cluster::ClusterSpec::Parse(cluster_);
  MUSTER_RETURN_IF_ERROR(Annotate(spec.status(), "--cluster"));
  worker.cluster = *spec;
  // Half the time passes before the ping, and half in waiting for its answer.
  worker.dialling.keepalive = absl::Seconds(peer_timeout_seconds_ / 2);
  worker.dialling.connect_timeout = worker.dialling.keepalive;
  worker.dialling.tls = to_peers;
  MUSTER_ASSIGN_OR_RETURN(auto service, cluster::MakeWorkerService(worker));
  return Server::Start(std::move(factory), options, {std::move(service)});
}

}  // namespace muster::internal
