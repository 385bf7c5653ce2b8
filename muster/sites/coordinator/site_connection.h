// The coordinator's end of one site's stream.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "muster/sites/link/change_signal.h"
#include "muster/sites/link/messages.h"
#include "muster/values/support/resident.h"

namespace muster::internal {

// It keeps the latest of what the site has said, for those who watch its signal. Anything out of
// turn ends the stream. Safe on any thread, but only one may make requests.
class SiteConnection : public std::enable_shared_from_this<SiteConnection> {
 public:
  // How far the site has come in joining. The owner answers each step.
  struct Introduction {
    std::optional<site_message::Greeting> greeting;
    std::optional<site_message::Offer> offer;
  };

  // What has come of the latest request.
  struct Progress {
    std::optional<std::string> waits;
    std::optional<absl::StatusOr<Value>> answer;
  };

  static std::shared_ptr<SiteConnection> Start(std::shared_ptr<ServerCall> call,
                                               size_t max_message_bytes,
                                               std::shared_ptr<ChangeSignal> changes);

  const ServerCall& call() const { return *call_; }

  Introduction introduction() const;
  void Welcome();
  void Accept();

  // Whether the site has taken all that was sent before. One that has stopped reading must be sent
  // no more, or requests would pile up here.
  bool is_ready() const { return call_->backlog() == 0; }

  // It replaces the last request. Fails if the request cannot be encoded.
  absl::Status Request(SiteRequest request);
  void CancelRequest();
  Progress TakeProgress();

  // Ends the stream. The status waits behind what the site has yet to take, and Abort does not.
  void End(const absl::Status& status);
  void Abort() { call_->Abort(); }

  // Nothing while the stream lasts.
  std::optional<absl::Status> outcome() const;

 private:
  enum class Stage : uint8_t { kNew, kGreeted, kWelcomed, kOffered, kAccepted };

  SiteConnection(std::shared_ptr<ServerCall> call, size_t max_message_bytes,
                 std::shared_ptr<ChangeSignal> changes);

  void ReadNext();
  absl::Status TakeFrame(const Received& frame);
  absl::Status TakeMessage(SiteMessage message);
  void Advance(Stage stage, const SiteMessage& reply);
  absl::Status Send(const SiteMessage& message);

  // The slot in which the site keeps the value, if it is resident and there is room.
  absl::StatusOr<std::optional<int64_t>> KeepAtSite(const Value& value);

  const std::shared_ptr<ServerCall> call_;
  const size_t max_message_bytes_;
  const std::shared_ptr<ChangeSignal> changes_;
  std::optional<FrameReader> reader_;         // Only the reads use it, one at a time.
  std::array<ResidentKey, kKeptSlots> kept_;  // Only the requests use it.

  mutable std::mutex mutex_;  // Guards all that follows.
  Stage stage_ = Stage::kNew;
  Introduction introduction_;
  int64_t last_id_ = 0;
  bool awaits_answer_ = false;
  Progress progress_;
  std::optional<absl::Status> outcome_;
};

}  // namespace muster::internal
