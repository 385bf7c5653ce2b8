#include "muster/sites/site/coordinator_connection.h"

#include <utility>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

// Each round sends the same functions, which need not be parsed again.
constexpr size_t kComputationCacheBytes = 64 << 20;

}  // namespace

CoordinatorConnection::CoordinatorConnection(size_t max_message_bytes, const CancelToken& stop)
    : ended_(stop),
      computations_(kComputationCacheBytes),
      reader_(max_message_bytes, &computations_) {}

absl::StatusOr<std::shared_ptr<CoordinatorConnection>> CoordinatorConnection::Dial(
    const ConnectOptions& options, const site_message::Greeting& greeting, size_t max_message_bytes,
    const CancelToken& stop) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<Rope> frames, EncodeFrames(greeting));
  const std::shared_ptr<CoordinatorConnection> self(
      new CoordinatorConnection(max_message_bytes, stop));
  // The call drops its handlers when it ends, and so lets go of this object.
  ClientCall::Handlers handlers{
      .on_message =
          [self](const Received& frame) {
            const absl::Status status = self->TakeFrame(frame);
            if (!status.ok()) self->End({.status = status, .is_violation = true});
          },
      .on_end = [self](const ClientCall::Outcome& end) { self->End({end.status}); }};
  self->call_ = Connection::Make(options)->Start(
      Concat(kSiteService, "/", kJoinMethod), std::move(frames), Connection::Requests::kMoreFollow,
      absl::InfiniteFuture(), std::move(handlers));
  return self;
}

absl::Status CoordinatorConnection::TakeFrame(const Received& frame) {
  if (outcome()) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(std::optional<SiteMessage> message, reader_.Add(frame));
  if (!message) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(TakeMessage(*std::move(message)));
  changes_.Notify();
  return absl::OkStatus();
}

absl::Status CoordinatorConnection::TakeMessage(SiteMessage message) {
  if (stage() == Stage::kAccepted) {
    if (auto* const request = std::get_if<site_message::Request>(&message)) {
      return Enqueue(std::move(*request));
    }
    if (auto* const keep = std::get_if<site_message::Keep>(&message)) {
      kept_[keep->slot] = std::move(keep->value);
      return absl::OkStatus();
    }
    if (std::holds_alternative<site_message::Cancel>(message)) {
      CancelTask();
      return absl::OkStatus();
    }
  }
  const std::lock_guard lock(mutex_);
  if (stage_ == Stage::kGreeted && std::holds_alternative<site_message::Welcome>(message)) {
    stage_ = Stage::kWelcomed;
  } else if (stage_ == Stage::kOffered && std::holds_alternative<site_message::Accepted>(message)) {
    stage_ = Stage::kAccepted;
  } else {
    return InvalidArgument("the coordinator sent a message out of turn");
  }
  return absl::OkStatus();
}

absl::Status CoordinatorConnection::Enqueue(site_message::Request message) {
  for (size_t i = 0; i < message.slots.size(); ++i) {
    if (!message.slots[i]) continue;
    const std::optional<Value>& kept = kept_[*message.slots[i]];
    if (!kept) return InvalidArgument("the coordinator named a value that it has not sent");
    message.request.shared[i] = *kept;
  }
  CancelTask();
  last_task_ = CancelSource(ended_.token());
  const std::lock_guard lock(mutex_);
  task_ = Task{message.id, std::move(message.request), last_task_.token()};
  return absl::OkStatus();
}

void CoordinatorConnection::CancelTask() {
  last_task_.Cancel(absl::CancelledError("the coordinator gave up on the request"));
  const std::lock_guard lock(mutex_);
  task_.reset();
}

void CoordinatorConnection::End(Outcome outcome) {
  {
    const std::lock_guard lock(mutex_);
    if (outcome_) return;
    outcome_ = std::move(outcome);
    task_.reset();
  }
  ended_.Cancel(absl::CancelledError("the connection to the coordinator has ended"));
  changes_.Notify();
}

CoordinatorConnection::Stage CoordinatorConnection::stage() const {
  const std::lock_guard lock(mutex_);
  return stage_;
}

absl::Status CoordinatorConnection::Offer(site_message::Offer offer) {
  {
    const std::lock_guard lock(mutex_);
    stage_ = Stage::kOffered;
  }
  return Send(std::move(offer));
}

std::optional<CoordinatorConnection::Task> CoordinatorConnection::TakeTask() {
  if (call_->backlog() > 0) return std::nullopt;
  const std::lock_guard lock(mutex_);
  return std::exchange(task_, std::nullopt);
}

absl::Status CoordinatorConnection::Send(const SiteMessage& message) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<Rope> frames, EncodeFrames(message));
  call_->Send(std::move(frames));
  return absl::OkStatus();
}

std::optional<CoordinatorConnection::Outcome> CoordinatorConnection::outcome() const {
  const std::lock_guard lock(mutex_);
  return outcome_;
}

}  // namespace muster::internal
