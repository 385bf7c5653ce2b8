#include "muster/sites/coordinator/site_connection.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

// Until a site is accepted, it can make the coordinator hold only this much.
constexpr size_t kMostJoiningBytes = 4 << 20;

}  // namespace

SiteConnection::SiteConnection(std::shared_ptr<ServerCall> call, size_t max_message_bytes,
                               std::shared_ptr<ChangeSignal> changes)
    : call_(std::move(call)),
      max_message_bytes_(max_message_bytes),
      changes_(std::move(changes)),
      reader_(std::in_place, kMostJoiningBytes, nullptr) {}

std::shared_ptr<SiteConnection> SiteConnection::Start(std::shared_ptr<ServerCall> call,
                                                      size_t max_message_bytes,
                                                      std::shared_ptr<ChangeSignal> changes) {
  const std::shared_ptr<SiteConnection> connection(
      new SiteConnection(std::move(call), max_message_bytes, std::move(changes)));
  connection->ReadNext();
  return connection;
}

void SiteConnection::ReadNext() {
  call_->Read([self = shared_from_this()](const std::optional<Received>& frame) {
    const absl::Status status =
        frame ? self->TakeFrame(*frame) : absl::UnavailableError("its connection was lost");
    status.ok() ? self->ReadNext() : self->End(status);
  });
}

absl::Status SiteConnection::TakeFrame(const Received& frame) {
  MUSTER_RETURN_IF_ERROR(outcome().value_or(absl::OkStatus()));
  MUSTER_ASSIGN_OR_RETURN(std::optional<SiteMessage> message, reader_->Add(frame));
  if (!message) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(TakeMessage(*std::move(message)));
  changes_->Notify();
  return absl::OkStatus();
}

absl::Status SiteConnection::TakeMessage(SiteMessage message) {
  auto* const greeting = std::get_if<site_message::Greeting>(&message);
  auto* const offer = std::get_if<site_message::Offer>(&message);
  auto* const waiting = std::get_if<site_message::Waiting>(&message);
  auto* const answer = std::get_if<site_message::Answer>(&message);
  const std::lock_guard lock(mutex_);
  // An answer to an earlier request is no fault: it may have crossed the cancellation.
  const auto is_awaited = [&](int64_t id) { return awaits_answer_ && id == last_id_; };
  if (greeting != nullptr && stage_ == Stage::kNew) {
    introduction_.greeting = std::move(*greeting);
    stage_ = Stage::kGreeted;
  } else if (offer != nullptr && stage_ == Stage::kWelcomed) {
    introduction_.offer = std::move(*offer);
    stage_ = Stage::kOffered;
    reader_.emplace(max_message_bytes_, nullptr);
  } else if (waiting != nullptr && stage_ == Stage::kAccepted) {
    if (is_awaited(waiting->id)) progress_.waits = std::move(waiting->reason);
  } else if (answer != nullptr && stage_ == Stage::kAccepted) {
    if (!is_awaited(answer->id)) return absl::OkStatus();
    progress_.answer = std::move(answer->result);
    awaits_answer_ = false;
  } else {
    return InvalidArgument("the site sent a message out of turn");
  }
  return absl::OkStatus();
}

SiteConnection::Introduction SiteConnection::introduction() const {
  const std::lock_guard lock(mutex_);
  return introduction_;
}

void SiteConnection::Welcome() { Advance(Stage::kWelcomed, site_message::Welcome{}); }
void SiteConnection::Accept() { Advance(Stage::kAccepted, site_message::Accepted{}); }

void SiteConnection::Advance(Stage stage, const SiteMessage& reply) {
  {
    const std::lock_guard lock(mutex_);
    if (stage_ >= stage) return;
    stage_ = stage;
  }
  if (const absl::Status sent = Send(reply); !sent.ok()) End(sent);
}

absl::Status SiteConnection::Send(const SiteMessage& message) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<Rope> frames, EncodeFrames(message));
  call_->Send(std::move(frames), std::nullopt);
  return absl::OkStatus();
}

absl::StatusOr<std::optional<int64_t>> SiteConnection::KeepAtSite(const Value& value) {
  const std::optional<ResidentKey> key = FindResident(value);
  if (!key) return std::nullopt;
  // Another owner's value may lie at the same addresses, once the first owner has gone.
  const auto holds_it = [&](const ResidentKey& kept) {
    return kept.digest == key->digest && !kept.owner.expired();
  };
  if (const auto slot = std::ranges::find_if(kept_, holds_it); slot != kept_.end()) {
    return slot - kept_.begin();
  }
  const auto is_free = [](const ResidentKey& kept) { return kept.owner.expired(); };
  const auto slot = std::ranges::find_if(kept_, is_free);
  if (slot == kept_.end()) return std::nullopt;
  MUSTER_RETURN_IF_ERROR(Send(site_message::Keep{slot - kept_.begin(), value}));
  *slot = *key;
  return slot - kept_.begin();
}

absl::Status SiteConnection::Request(SiteRequest request) {
  site_message::Request message{.request = std::move(request)};
  for (const Value& value : message.request.shared) {
    MUSTER_ASSIGN_OR_RETURN(message.slots.emplace_back(), KeepAtSite(value));
  }
  {
    const std::lock_guard lock(mutex_);
    message.id = ++last_id_;
    awaits_answer_ = true;
    progress_ = {};
  }
  return Send(std::move(message));
}

void SiteConnection::CancelRequest() {
  {
    const std::lock_guard lock(mutex_);
    progress_ = {};
    if (!std::exchange(awaits_answer_, false)) return;
  }
  if (const absl::Status sent = Send(site_message::Cancel{}); !sent.ok()) End(sent);
}

SiteConnection::Progress SiteConnection::TakeProgress() {
  const std::lock_guard lock(mutex_);
  return std::exchange(progress_, {});
}

void SiteConnection::End(const absl::Status& status) {
  {
    const std::lock_guard lock(mutex_);
    if (outcome_) return;
    outcome_ = status;
  }
  call_->End(status);
  changes_->Notify();
}

std::optional<absl::Status> SiteConnection::outcome() const {
  const std::lock_guard lock(mutex_);
  return outcome_;
}

}  // namespace muster::internal
