// A site's end of one stream to its coordinator.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "muster/sites/link/change_signal.h"
#include "muster/sites/link/messages.h"

namespace muster::internal {

// It keeps the latest of what the coordinator has said, for the site's thread, which watches its
// signal. Anything out of turn ends the stream. Safe on any thread.
class CoordinatorConnection {
 public:
  enum class Stage : uint8_t { kGreeted, kWelcomed, kOffered, kAccepted };

  struct Task {
    int64_t id = 0;
    SiteRequest request;
    CancelToken cancel;
  };

  struct Outcome {
    absl::Status status;
    bool is_violation = false;  // Whether the coordinator sent what it must not.
  };

  // Cancelling `stop` cancels the tasks.
  static absl::StatusOr<std::shared_ptr<CoordinatorConnection>> Dial(
      const ConnectOptions& options, const site_message::Greeting& greeting,
      size_t max_message_bytes, const CancelToken& stop);

  const ChangeSignal& changes() const { return changes_; }
  Stage stage() const;

  // Once the site has been welcomed.
  std::string peer_certificate() const { return call_->peer_certificate(); }
  absl::Status Offer(site_message::Offer offer);

  // The latest request, once. It is held back until the coordinator has taken the earlier answers,
  // or those would pile up here.
  std::optional<Task> TakeTask();

  // Fails if the message cannot be encoded.
  absl::Status Send(const SiteMessage& message);

  // Nothing while the stream lasts.
  std::optional<Outcome> outcome() const;

  void Hangup() { call_->Cancel(); }

 private:
  CoordinatorConnection(size_t max_message_bytes, const CancelToken& stop);

  absl::Status TakeFrame(const Received& frame);
  absl::Status TakeMessage(SiteMessage message);
  absl::Status Enqueue(site_message::Request message);
  void CancelTask();
  void End(Outcome outcome);

  const CancelSource ended_;
  ChangeSignal changes_;
  std::shared_ptr<ClientCall> call_;  // The stream's handlers never use it.

  // Only the handlers use these, one at a time.
  ComputationCache computations_;
  FrameReader reader_;
  std::array<std::optional<Value>, kKeptSlots> kept_;
  CancelSource last_task_;

  mutable std::mutex mutex_;  // Guards all that follows.
  Stage stage_ = Stage::kGreeted;
  std::optional<Task> task_;
  std::optional<Outcome> outcome_;
};

}  // namespace muster::internal
