#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "muster/base/support/timer.h"
#include "muster/rpc/support/transport.h"
#include "muster/serving/internal/mailbox.h"
#include "muster/serving/internal/messages.h"
#include "muster/serving/internal/served_function.h"

namespace muster::serving::internal {

// What a running server offers each client.
struct Offer {
  FunctionTable functions;
  size_t max_value_bytes = 0;
};

// The server's end of one Call or Stream RPC. It answers each call that it has taken exactly once,
// even when it is ended.
class Conversation final : public Caller, public std::enable_shared_from_this<Conversation> {
 public:
  enum class Kind : uint8_t { kOneCall, kStream };
  using OnOver = absl::AnyInvocable<void(const std::shared_ptr<Conversation>&)>;

  Conversation(std::shared_ptr<const Offer> offer,
               std::shared_ptr<::muster::internal::ServerCall> rpc, Kind kind);

  // Starts reading. The caller keeps this object alive until `on_over`.
  void Begin(OnOver on_over);

  // Withdraws the calls, and ends them and the RPC with this error. Safe on any thread.
  void End(const absl::Status& error);

  void Answer(std::span<const std::shared_ptr<Call>> calls,
              std::span<const absl::StatusOr<Value>> results) override;

 private:
  struct Unanswered {
    std::shared_ptr<Call> call;
    ::muster::internal::Timer timeout;
  };

  // A call whose chunks are arriving.
  struct Transfer {
    uint64_t id = 0;
    bool refused = false;
  };

  void ReadNext();
  void TakeMessage(const std::optional<::muster::internal::Received>& message);
  absl::Status TakeOneCall(const ::muster::internal::Received& message);
  absl::Status TakeRequests(const ::muster::internal::Received& message);
  absl::Status TakeLetter(Letter letter);
  absl::Status GiveUpTransfer();
  absl::Status Start(Letter letter);
  absl::Status Submit(const std::shared_ptr<Call>& call, Letter letter);
  void Answer(const Call& call, const absl::StatusOr<Value>& result);
  bool AnswerInOneMessage(std::span<const std::shared_ptr<Call>> calls,
                          std::span<const absl::StatusOr<Value>> results);
  bool IsUnanswered(const Call& call) const;  // It needs the lock.
  void StopReading();
  void Cancel(const std::shared_ptr<Call>& call, const absl::Status& reason);
  void EndIfDone();

  const std::shared_ptr<const Offer> offer_;
  const std::shared_ptr<::muster::internal::ServerCall> rpc_;
  const Kind kind_;
  const std::shared_ptr<Mailbox> mailbox_;
  CancelRegistration on_over_;

  // These belong to the reading, which is on one thread at a time.
  Assembler assembler_;
  std::optional<Transfer> transfer_;

  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, Unanswered> unanswered_;
  ::muster::internal::Timer pause_;
  bool reading_ = true;
  bool ended_ = false;
};

}  // namespace muster::serving::internal
