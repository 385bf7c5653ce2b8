// A server's sessions, and what they share.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "muster/base/support/timer.h"
#include "muster/rpc/support/transport.h"
#include "muster/service/internal/session.h"
#include "muster/service/server.h"

namespace muster::internal {

// Safe on any thread. A session is in use, and so cannot expire or be evicted, for as long as a
// pointer to it from Open or Use is held.
class SessionTable : public std::enable_shared_from_this<SessionTable> {
 public:
  struct Opened {
    std::string id;
    std::shared_ptr<Session> session;
  };

  // A lease of this length marks a session of TFF's, which is evicted instead of expiring.
  static constexpr absl::Duration kNoLease = absl::InfiniteDuration();

  SessionTable(std::shared_ptr<ExecutorFactory> factory, const ServerOptions& options);

  // Calls `ready` later, with the session's id, once it has its executor; or with the factory's
  // refusal, which ends the session. If this fails, `ready` is never called.
  absl::StatusOr<Opened> Open(Cardinalities cardinalities, absl::Duration lease,
                              absl::AnyInvocable<void(absl::StatusOr<std::string>)> ready);

  // The id of a request's session: the one that it names, or else that of its connection. If the
  // connection has none, this opens one or fails with SessionLost, as `if_none` says.
  enum class IfNone : uint8_t { kFail, kOpen };
  absl::StatusOr<std::string> Identify(std::string named, ServerCall& call, IfNone if_none);

  // Fails with SessionLost.
  absl::StatusOr<std::shared_ptr<Session>> Use(const std::string& id);
  absl::Status Close(const std::string& id, const absl::Status& reason);

  // Also refuses new ones.
  void CloseAll();

  Server::Stats stats() const;
  const ServerOptions& options() const { return options_; }
  ComputationCache& computations() { return computations_; }
  const std::shared_ptr<std::atomic<size_t>>& transfer_bytes() const { return transfer_bytes_; }

 private:
  struct Entry {
    std::shared_ptr<Session> session;
    absl::Duration lease;
    int users = 0;
    std::chrono::steady_clock::time_point last_used;
    Timer expiry;
    std::shared_ptr<const void> connection;  // Set if the session is a connection's own.
  };

  // Adds a session that has yet to get its executor.
  absl::StatusOr<Opened> Add(Cardinalities cardinalities, absl::Duration lease,
                             std::shared_ptr<const void> connection);
  std::optional<std::string> FindByConnection(const void* connection) const;

  // These need the lock.
  absl::StatusOr<std::shared_ptr<Session>> MakeRoom(absl::Duration lease);
  std::shared_ptr<Session> Lend(const std::string& id, Entry& entry);
  void WatchLease(const std::string& id, Entry& entry, absl::Duration left);

  void Release(const std::string& id);
  void CheckLease(const std::string& id);

  const std::shared_ptr<ExecutorFactory> factory_;
  const ServerOptions options_;
  const std::shared_ptr<std::atomic<uint64_t>> calls_ = std::make_shared<std::atomic<uint64_t>>(0);
  const std::shared_ptr<std::atomic<size_t>> transfer_bytes_ =
      std::make_shared<std::atomic<size_t>>(0);
  ComputationCache computations_;

  std::mutex opening_;  // Keeps two requests from each opening their connection's session.
  mutable std::mutex mutex_;
  bool closed_ = false;
  absl::flat_hash_map<std::string, Entry> entries_;
};

}  // namespace muster::internal
