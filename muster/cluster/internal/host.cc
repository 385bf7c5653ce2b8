#include "muster/cluster/internal/host.h"

#include <random>

#include "muster/cluster/internal/roster.h"
#include "muster/cluster/task/forwarding.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/standard_ops.h"
#include "muster/kernels/support/plain_products.h"
#include "muster/service/support/connect_options.h"

namespace muster::cluster::internal {
namespace {

constexpr size_t kFunctionCacheBytes = size_t{64} << 20;

absl::Status CheckOwnPlace(const WorkerOptions& options) {
  MUSTER_RETURN_IF_ERROR(options.cluster.Check());
  if (options.cluster.jobs.empty() && options.job.empty()) return absl::OkStatus();
  const auto job = options.cluster.jobs.find(options.job);
  if (job != options.cluster.jobs.end() && job->second.contains(options.task)) {
    return absl::OkStatus();
  }
  return InvalidArgument("the cluster ", Quote(options.cluster.ToString()), " has no task ",
                         options.task, " in a job ", Quote(options.job));
}

EngineOptions WithoutDevice(EngineOptions options) {
  options.device = nullptr;
  return options;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Host>> Host::Create(WorkerOptions options, Link::Dialler dialler) {
  if (options.devices.cpu_devices < 1 || options.devices.cpu_devices > kMaxCpuDevices) {
    return InvalidArgument("there must be from 1 to ", kMaxCpuDevices, " CPU devices, not ",
                           options.devices.cpu_devices);
  }
  if (options.lease <= absl::ZeroDuration()) return InvalidArgument("the lease must be above zero");
  MUSTER_RETURN_IF_ERROR(CheckOwnPlace(options));
  // So that a bad certificate shows now, and not at the first dial.
  MUSTER_RETURN_IF_ERROR(ToConnectOptions("localhost:0", options.dialling).status());
  std::vector<std::string> allowed = options.peers;
  for (const auto& [job, tasks] : options.cluster.jobs) {
    for (const auto& [task, address] : tasks) allowed.push_back(address);
  }
  MUSTER_ASSIGN_OR_RETURN(PeerPolicy peers, PeerPolicy::Parse(allowed));
  std::shared_ptr<const OpTable>& ops = options.devices.engine.ops;
  // So that placement cannot change a result.
  auto exact = std::make_shared<OpTable>(ops ? *ops : *StandardOps());
  AddLowering(*exact, KeepProductsPlain);
  ops = std::move(exact);
  return std::make_shared<Host>(std::move(options), std::move(peers), dialler);
}

Host::Host(WorkerOptions options, PeerPolicy peers, Link::Dialler dialler)
    : options_(std::move(options)),
      peers_(std::move(peers)),
      dialler_(dialler),
      cpu_(WithoutDevice(options_.devices.engine)),
      gpu_(options_.devices.engine),
      shared_states_(options_.devices.cpu_devices + (options_.devices.engine.device ? 1 : 0)),
      functions_(kFunctionCacheBytes) {
  for (std::shared_ptr<SharedState>& state : shared_states_)
    state = std::make_shared<SharedState>();
}

Engine& Host::forwarding_engine(int device) {
  Engines& engines = EnginesOf(device);
  std::call_once(engines.forwarding_once, [&] {
    EngineOptions options = engines.plain.options();
    options.ops = MakeForwardingOps(*options.ops);
    engines.forwarding = std::make_unique<Engine>(std::move(options));
  });
  return *engines.forwarding;
}

RandomKey Host::NextSessionKey() {
  const std::optional<uint64_t>& seed = options_.devices.seed;
  return seed ? RandomKey::FromSeed(*seed, sessions_made_++) : RandomKey::Fresh();
}

Usage Host::usage() const {
  return {counts_.sessions, counts_.tasks, counts_.steps, counts_.partial_runs, counts_.calls};
}

std::string UnguessableName() {
  std::random_device entropy;
  std::uniform_int_distribution<uint64_t> bits;
  return Digest{bits(entropy), bits(entropy)}.ToString();
}

}  // namespace muster::cluster::internal
