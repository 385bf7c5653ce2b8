#include "muster/service/internal/session_table.h"

#include <openssl/rand.h>

#include <array>
#include <utility>

#include "muster/rpc/support/failure.h"

namespace muster::internal {
namespace {

using Clock = std::chrono::steady_clock;

// Whoever has the id has the session, so it must not be guessable.
absl::StatusOr<std::string> NewSessionId() {
  std::array<uint64_t, 2> bits{};
  if (RAND_bytes(reinterpret_cast<unsigned char*>(bits.data()), sizeof(bits)) != 1) {
    return absl::InternalError("the system gave no random bytes for a session's id");
  }
  return Digest{bits[0], bits[1]}.ToString();
}

absl::Status UnknownSession(const std::string& id) {
  return SessionLost(Concat("the session ", Quote(id), " is unknown, or has ended"));
}

}  // namespace

SessionTable::SessionTable(std::shared_ptr<ExecutorFactory> factory, const ServerOptions& options)
    : factory_(std::move(factory)),
      options_(options),
      computations_(options.computation_cache_bytes) {}

absl::StatusOr<SessionTable::Opened> SessionTable::Add(Cardinalities cardinalities,
                                                       absl::Duration lease,
                                                       std::shared_ptr<const void> connection) {
  MUSTER_ASSIGN_OR_RETURN(const std::string id, NewSessionId());
  auto next_key = [seed = options_.seed, calls = calls_]() -> std::optional<RandomKey> {
    return seed ? std::optional(RandomKey::FromSeed(*seed, (*calls)++)) : std::nullopt;
  };
  const auto session = std::make_shared<Session>(
      std::move(cardinalities), Session::Options{.check_types = lease != kNoLease,
                                                 .max_values = options_.max_values_per_session,
                                                 .max_bytes = options_.max_bytes_per_session,
                                                 .next_key = std::move(next_key)});
  if (options_.tff_sequence_lists) session->Learn({.sequences = SequenceForm::kElements});
  std::unique_lock lock(mutex_);
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<Session> evicted, MakeRoom(lease));
  Entry& entry = entries_[id] =
      Entry{.session = session, .lease = lease, .connection = std::move(connection)};
  if (lease != kNoLease) WatchLease(id, entry, lease);
  Opened opened{id, Lend(id, entry)};
  lock.unlock();

  if (evicted) evicted->Close(SessionLost("the session was idle, and made way for another"));
  return opened;
}

absl::StatusOr<SessionTable::Opened> SessionTable::Open(
    Cardinalities cardinalities, absl::Duration lease,
    absl::AnyInvocable<void(absl::StatusOr<std::string>)> ready) {
  MUSTER_ASSIGN_OR_RETURN(const Opened opened, Add(std::move(cardinalities), lease, nullptr));
  opened.session->Open(factory_, [self = shared_from_this(), opened,
                                  ready = std::move(ready)](const absl::Status& status) mutable {
    if (status.ok()) return ready(opened.id);
    self->Close(opened.id, status).IgnoreError();
    ready(status);
  });
  return opened;
}

std::optional<std::string> SessionTable::FindByConnection(const void* connection) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    if (entry.connection.get() == connection) return id;
  }
  return std::nullopt;
}

absl::StatusOr<std::string> SessionTable::Identify(std::string named, ServerCall& call,
                                                   IfNone if_none) {
  if (!named.empty()) return named;
  std::shared_ptr<const void> connection = call.connection();
  if (!connection) {
    return SessionLost("the request names no session, and came on no connection; call OpenSession");
  }
  const std::lock_guard lock(opening_);
  if (std::optional<std::string> id = FindByConnection(connection.get())) return *std::move(id);
  if (if_none == IfNone::kFail) {
    return SessionLost("the request names no session, and its connection has none");
  }
  MUSTER_ASSIGN_OR_RETURN(const Opened opened, Add({}, options_.lease, std::move(connection)));
  // Nobody waits to hear of the factory's refusal, so the session stays, and each Compute gives it.
  opened.session->Open(factory_, [](const absl::Status& /*refusal*/) {});
  return opened.id;
}

// Gives the session that it evicted, if it had to.
absl::StatusOr<std::shared_ptr<Session>> SessionTable::MakeRoom(absl::Duration lease) {
  if (closed_) return absl::UnavailableError("the server is stopping");
  const bool leased = lease != kNoLease;
  size_t count = 0;
  auto longest_idle = entries_.end();
  for (auto it = entries_.begin(); it != entries_.end(); ++it) {
    if ((it->second.lease != kNoLease) != leased) continue;
    ++count;
    if (it->second.users == 0 &&
        (longest_idle == entries_.end() || it->second.last_used < longest_idle->second.last_used)) {
      longest_idle = it;
    }
  }
  const size_t limit = leased ? options_.max_sessions : options_.max_tff_sessions;
  if (count < limit) return nullptr;
  if (leased || longest_idle == entries_.end()) {
    return ResourceExhausted("the server has reached its limit of ", limit,
                             " live sessions (max-sessions)");
  }
  return entries_.extract(longest_idle).mapped().session;
}

std::shared_ptr<Session> SessionTable::Lend(const std::string& id, Entry& entry) {
  ++entry.users;
  return {entry.session.get(), [weak = weak_from_this(), id, keep = entry.session](Session*) {
            if (const auto self = weak.lock()) self->Release(id);
          }};
}

absl::StatusOr<std::shared_ptr<Session>> SessionTable::Use(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end()) return UnknownSession(id);
  return Lend(id, found->second);
}

void SessionTable::Release(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(id); found != entries_.end()) {
    --found->second.users;
    found->second.last_used = Clock::now();
  }
}

void SessionTable::WatchLease(const std::string& id, Entry& entry, absl::Duration left) {
  entry.expiry = Timer(left, [weak = weak_from_this(), id] {
    if (const auto self = weak.lock()) self->CheckLease(id);
  });
}

void SessionTable::CheckLease(const std::string& id) {
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  const absl::Duration idle =
      entry.users > 0 ? absl::ZeroDuration() : absl::FromChrono(Clock::now() - entry.last_used);
  if (idle < entry.lease) return WatchLease(id, entry, entry.lease - idle);
  const auto expired = entries_.extract(found);
  lock.unlock();
  expired.mapped().session->Close(SessionLost("the session's lease ended"));
}

absl::Status SessionTable::Close(const std::string& id, const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  const auto closed = entries_.extract(id);
  lock.unlock();
  if (!closed) return UnknownSession(id);
  closed.mapped().session->Close(reason);
  return absl::OkStatus();
}

void SessionTable::CloseAll() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const auto all = std::exchange(entries_, {});
  lock.unlock();
  for (const auto& [id, entry] : all) entry.session->Close(SessionLost("the server is stopping"));
}

Server::Stats SessionTable::stats() const {
  const std::lock_guard lock(mutex_);
  Server::Stats stats{.sessions = entries_.size(), .transfer_bytes = *transfer_bytes_};
  for (const auto& [id, entry] : entries_) {
    stats.references += entry.session->references();
    stats.value_bytes += entry.session->value_bytes();
  }
  return stats;
}

}  // namespace muster::internal
