#include "muster/cluster/master/master_table.h"

#include <utility>

#include "absl/time/clock.h"
#include "muster/cluster/master/open_connections.h"

namespace muster::cluster::internal {

struct MasterTable::Entry {
  Pending<Nothing> Close() const {
    ended.Cancel();
    return master->Close();
  }

  bool IdleSince(absl::Time time) const { return uses == 0 && last_used <= time; }

  std::shared_ptr<Master> master;
  CancelSource ended;
  LruCache<uint64_t, bool> requests{1024};
  LruCache<uint64_t, absl::Status> failures{64};

  // The table's mutex guards these.
  std::string peer;  // Of the latest request.
  int uses = 0;
  absl::Time last_used = absl::Now();
};

absl::StatusOr<std::string> MasterTable::Add(std::shared_ptr<Master> master, std::string peer) {
  const auto entry = std::make_shared<Entry>();
  entry->master = std::move(master);
  entry->peer = std::move(peer);
  const std::string handle = UnguessableName();
  std::unique_lock lock(mutex_);
  std::string longest_idle;
  if (entries_.size() >= host_->options().max_sessions) {
    absl::Time since = absl::Now() - host_->options().lease;
    for (const auto& [name, other] : entries_) {
      if (!other->IdleSince(since)) continue;
      longest_idle = name;
      since = other->last_used;
    }
    if (longest_idle.empty()) {
      return ResourceExhausted("this worker is the master of ", entries_.size(),
                               " sessions already");
    }
  }
  const auto evicted = entries_.extract(longest_idle);
  entries_.emplace(handle, entry);
  if (!watching_) WatchDrivers();
  lock.unlock();
  if (evicted) (void)evicted.mapped()->Close();
  return handle;
}

absl::StatusOr<std::shared_ptr<MasterTable::Use>> MasterTable::Find(const std::string& handle,
                                                                    std::string peer) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(handle);
  if (found == entries_.end()) {
    return Error(absl::StatusCode::kAborted, "the session ", Quote(handle),
                 " is not found: it was closed or reset, or its master has restarted");
  }
  found->second->peer = std::move(peer);
  ++found->second->uses;
  return std::make_shared<Use>(shared_from_this(), found->second);
}

Pending<Nothing> MasterTable::Close(const std::string& handle) {
  std::unique_lock lock(mutex_);
  const auto closed = entries_.extract(handle);
  lock.unlock();
  return closed ? closed.mapped()->Close() : Pending<Nothing>(Nothing());
}

std::vector<Pending<Nothing>> MasterTable::CloseAll() {
  std::unique_lock lock(mutex_);
  const auto entries = std::exchange(entries_, {});
  lock.unlock();
  std::vector<Pending<Nothing>> closed;
  for (const auto& [handle, entry] : entries) closed.push_back(entry->Close());
  return closed;
}

// With the mutex held.
void MasterTable::WatchDrivers() {
  watching_ = !entries_.empty();
  if (!watching_) return;
  timer_ = Timer(host_->options().lease / 2, [weak = weak_from_this()] {
    Scheduler::Default()->PostBlocking([weak] {
      if (const auto table = weak.lock()) table->CloseDeserted();
    });
  });
}

void MasterTable::CloseDeserted() {
  // A session that is used after this moment is left alone, so its connection cannot be missed.
  const absl::Time since = absl::Now() - host_->options().lease;
  const OpenConnections connections = OpenConnections::Now();
  std::vector<std::string> deserted;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [handle, entry] : entries_) {
      if (entry->IdleSince(since) && connections.HasEnded(entry->peer)) deserted.push_back(handle);
    }
    WatchDrivers();
  }
  for (const std::string& handle : deserted) (void)Close(handle);
}

MasterTable::Use::Use(std::shared_ptr<MasterTable> table, std::shared_ptr<Entry> entry)
    : table_(std::move(table)), entry_(std::move(entry)) {}

MasterTable::Use::~Use() {
  const std::lock_guard lock(table_->mutex_);
  --entry_->uses;
  entry_->last_used = absl::Now();
}

Master& MasterTable::Use::master() const { return *entry_->master; }
const CancelToken& MasterTable::Use::ended() const { return entry_->ended.token(); }

absl::Status MasterTable::Use::CheckFirst(uint64_t request_id) {
  if (request_id == 0) return absl::OkStatus();
  if (entry_->requests.Find(request_id)) {
    return entry_->failures.Find(request_id)
        .value_or(
            absl::AbortedError("the same request came twice, and may have run the first time"));
  }
  entry_->requests.Insert(request_id, true);
  return absl::OkStatus();
}

void MasterTable::Use::NoteFailure(uint64_t request_id, const absl::Status& failure) {
  if (!failure.ok()) entry_->failures.Insert(request_id, failure).IgnoreError();
}

}  // namespace muster::cluster::internal
