#include "muster/service/worker_pool.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/scheduler.h"
#include "muster/base/status.h"
#include "muster/rpc/support/address.h"
#include "muster/rpc/support/host_lookup.h"
#include "muster/service/grpc.h"

namespace muster {
namespace {

using internal::Address;

constexpr absl::Duration kLookUpInterval = absl::Seconds(2);

// The workers that a list of addresses stands for now. Safe on any thread.
class Directory : public std::enable_shared_from_this<Directory> {
 public:
  Directory(const std::vector<Address>& addresses, RemoteOptions remote)
      : remote_(std::move(remote)) {
    for (const Address& address : addresses) entries_.push_back({address, HasName(address)});
  }

  bool can_change() const { return std::ranges::any_of(entries_, &Entry::named); }

  // Blocks. One thread at a time may call it.
  absl::Status Update() {
    std::vector<Worker> workers;
    for (Entry& entry : entries_) {
      MUSTER_RETURN_IF_ERROR(Update(entry));
      for (const auto& [host, worker] : entry.workers) workers.push_back(worker);
    }
    const std::lock_guard lock(mutex_);
    workers_.swap(workers);
    return absl::OkStatus();
  }

  // Gives the last list at once, and starts on a new one if that is old.
  std::vector<Worker> Workers() {
    const std::lock_guard lock(mutex_);
    if (can_change() && absl::Now() > next_update_) {
      next_update_ = absl::InfiniteFuture();
      Scheduler::Default()->PostBlocking([self = shared_from_this()] {
        self->Update().IgnoreError();  // The old list stays.
        const std::lock_guard lock(self->mutex_);
        self->next_update_ = absl::Now() + kLookUpInterval;
      });
    }
    return workers_;
  }

 private:
  struct Entry {
    const Address address;
    const bool named;
    std::map<std::string, Worker> workers;  // By host.
  };

  absl::Status Update(Entry& entry) const {
    std::set<std::string> hosts;
    if (entry.named) hosts = internal::LookUpHosts(entry.address.host);
    // A name that has stopped resolving keeps its workers. One that never has stands for itself, so
    // that errors can name it.
    if (hosts.empty() && !entry.workers.empty()) return absl::OkStatus();
    if (hosts.empty()) hosts = {entry.address.host};

    std::erase_if(entry.workers, [&](const auto& known) { return !hosts.contains(known.first); });
    RemoteOptions remote = remote_;
    if (entry.named && remote.tls && remote.tls->server_name.empty()) {
      remote.tls->server_name = entry.address.host;
    }
    for (const std::string& host : hosts) {
      if (entry.workers.contains(host)) continue;
      Address address = entry.address;
      address.host = host;
      MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<Executor> executor,
                              MakeRemoteExecutor(address.ToString(), remote));
      entry.workers[host] = {address.ToString(), std::move(executor)};
    }
    return absl::OkStatus();
  }

  const RemoteOptions remote_;
  std::vector<Entry> entries_;
  std::mutex mutex_;
  std::vector<Worker> workers_;
  absl::Time next_update_ = absl::Now() + kLookUpInterval;
};

absl::Status CheckMode(const RemoteOptions& remote) {
  if (remote.mode != RemoteMode::kTff) return absl::OkStatus();
  return InvalidArgument("TFF's own workers cannot join a pool");
}

}  // namespace

absl::StatusOr<std::shared_ptr<ExecutorFactory>> ConnectChannelPool(
    const std::vector<GrpcChannel>& channels, const RemoteOptions& remote, PoolOptions options) {
  MUSTER_RETURN_IF_ERROR(CheckMode(remote));
  std::vector<Worker> workers;
  for (GrpcChannel channel : channels) {
    if (channel.name.empty()) channel.name = Concat("channel ", workers.size());
    MUSTER_ASSIGN_OR_RETURN(auto executor, MakeRemoteExecutor(channel, remote));
    workers.push_back({std::move(channel.name), std::move(executor)});
  }
  return MakeWorkerPoolFactory(std::move(workers), std::move(options));
}

absl::StatusOr<std::shared_ptr<ExecutorFactory>> ConnectWorkerPool(
    const std::vector<std::string>& addresses, const RemoteOptions& remote, PoolOptions options) {
  MUSTER_RETURN_IF_ERROR(CheckMode(remote));
  if (options.refresh) return InvalidArgument("a pool of addresses refreshes its own workers");
  std::vector<Address> parsed;
  for (const std::string& address : addresses) {
    MUSTER_ASSIGN_OR_RETURN(parsed.emplace_back(), Address::Parse(address));
  }
  const auto directory = std::make_shared<Directory>(parsed, remote);
  MUSTER_RETURN_IF_ERROR(directory->Update());
  if (directory->can_change()) options.refresh = [directory] { return directory->Workers(); };
  return MakeWorkerPoolFactory(directory->Workers(), std::move(options));
}

}  // namespace muster
