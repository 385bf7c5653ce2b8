#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "muster/base/pending.h"
#include "muster/rpc/support/client_threads.h"
#include "muster/rpc/support/transport.h"
#include "muster/serving/internal/mailbox.h"
#include "muster/serving/internal/messages.h"

namespace muster::serving::internal {

// The client's end of the Stream RPC. When one has ended, the next call opens another. All methods
// are safe on any thread.
class CallStream : public std::enable_shared_from_this<CallStream> {
 public:
  CallStream(::muster::internal::ConnectOptions options, size_t max_pending_calls)
      : options_(std::move(options)), max_pending_calls_(max_pending_calls) {}

  // Opens the first RPC, and blocks until the server has listed its functions.
  absl::Status Greet();

  std::vector<FunctionInfo> functions() const;

  absl::StatusOr<Value> Call(std::string_view function, std::vector<Value> arguments,
                             const CancelToken& cancel);
  Pending<Value> CallAsync(std::string_view function, std::vector<Value> arguments,
                           const CancelToken& cancel);

  // Fails the unanswered calls, and hangs up. No call may follow.
  void Close();

 private:
  using Outcome = ::muster::internal::ClientCall::Outcome;

  using Attendance = ::muster::internal::Attendance;

  struct Unanswered {
    Attendance attendance;  // Unless its caller blocks.
    Promise<Value> promise;
    CancelRegistration on_cancel;
    // Kept for a second attempt, in case the server closes without having taken the call.
    std::string function;
    std::vector<Value> arguments;
    bool resent = false;
  };
  using Calls = absl::flat_hash_map<uint64_t, Unanswered>;

  Pending<Value> Start(std::string_view function, std::vector<Value> arguments,
                       const CancelToken& cancel, Attendance attendance);
  // Adds the messages to the RPC, and gives the mailbox to flush. It needs the lock.
  std::shared_ptr<Mailbox> Post(std::vector<Rope> messages);
  void Open();
  void Withdraw(uint64_t id, const absl::Status& reason);
  void TakeMessage(const ::muster::internal::Received& message, Assembler& assembler);
  void TakeEnd(const Outcome& outcome);
  absl::Status Explain(const Outcome& outcome) const;

  const ::muster::internal::ConnectOptions options_;
  const size_t max_pending_calls_;
  std::atomic<uint64_t> next_id_ = 1;

  mutable std::mutex mutex_;
  std::shared_ptr<::muster::internal::ClientCall> rpc_;  // Null between RPCs.
  std::shared_ptr<Mailbox> mailbox_;
  absl::Status fault_;  // Why this end gave the RPC up.
  Calls unanswered_;
  std::optional<Promise<bool>> greeting_;
  std::optional<std::vector<FunctionInfo>> functions_;
};

}  // namespace muster::serving::internal
