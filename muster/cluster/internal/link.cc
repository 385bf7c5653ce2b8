#include "muster/cluster/internal/link.h"

#include <mutex>
#include <optional>
#include <utility>

#include "muster/cluster/internal/frame_codec.h"

namespace muster::cluster::internal {
namespace {

// What the other end refused keeps its code. Any other end of a link is a task's being gone.
absl::Status AsLoss(const ClientCall::Outcome& outcome) {
  if (outcome.status.ok()) return absl::UnavailableError("it has left the session");
  const bool refused =
      absl::IsResourceExhausted(outcome.status) || absl::IsPermissionDenied(outcome.status);
  if (outcome.from_muster && refused) return outcome.status;
  return absl::UnavailableError(outcome.status.message());
}

class DialledLink final : public Link, public std::enable_shared_from_this<DialledLink> {
 public:
  explicit DialledLink(Handlers handlers) : handlers_(std::move(handlers)) {}

  void Start(ConnectOptions options, std::vector<Rope> hello) {
    const std::lock_guard lock(mutex_);
    call_ = Connection::Make(std::move(options))
                ->Start("muster.v1.ClusterService/Link", std::move(hello),
                        Connection::Requests::kMoreFollow, absl::InfiniteFuture(),
                        {[self = shared_from_this()](const Received& in) { self->Take(in); },
                         [self = shared_from_this()](const ClientCall::Outcome& outcome) {
                           self->handlers_.on_lost(
                               self.get(), self->garbled_.ok() ? AsLoss(outcome) : self->garbled_);
                         }});
  }

  void Close(absl::Status /*reason*/) override { call()->Cancel(); }

 private:
  std::shared_ptr<ClientCall> call() {
    const std::lock_guard lock(mutex_);
    return call_;
  }

  void Write(std::vector<Rope> messages) override { call()->Send(std::move(messages)); }

  void Take(const Received& message) {
    if (!garbled_.ok()) return;
    absl::StatusOr<std::optional<Frame>> frame = decoder_.Add(message);
    garbled_ = frame.status();
    if (!frame.ok()) return Close(garbled_);
    if (*frame) handlers_.on_frame(**std::move(frame));
  }

  const Handlers handlers_;
  FrameDecoder decoder_;
  absl::Status garbled_;
  std::mutex mutex_;
  std::shared_ptr<ClientCall> call_;
};

class AcceptedLink final : public Link, public std::enable_shared_from_this<AcceptedLink> {
 public:
  AcceptedLink(std::shared_ptr<ServerCall> call, Greeter greet)
      : call_(std::move(call)), greet_(std::move(greet)) {}

  void Read() {
    call_->Read([self = shared_from_this()](const std::optional<Received>& message) {
      const absl::Status status =
          message ? self->Take(*message) : absl::UnavailableError("its connection has ended");
      if (status.ok()) return self->Read();
      self->Close(status);
      if (self->handlers_) self->handlers_->on_lost(self.get(), status);
    });
  }

  void Close(absl::Status reason) override { call_->End(std::move(reason)); }

 private:
  void Write(std::vector<Rope> messages) override {
    call_->Send(std::move(messages), std::nullopt);
  }

  absl::Status Take(const Received& message) {
    MUSTER_ASSIGN_OR_RETURN(std::optional<Frame> frame, decoder_.Add(message));
    if (handlers_) {
      if (frame) handlers_->on_frame(*std::move(frame));
      return absl::OkStatus();
    }
    Hello* const hello = frame ? std::get_if<Hello>(&frame->body) : nullptr;
    if (hello == nullptr) return InvalidArgument("a link must start with a hello");
    MUSTER_ASSIGN_OR_RETURN(handlers_, greet_(std::move(*hello), shared_from_this()));
    return absl::OkStatus();
  }

  const std::shared_ptr<ServerCall> call_;
  const Greeter greet_;
  std::optional<Handlers> handlers_;
  FrameDecoder decoder_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Link>> Link::Dial(ConnectOptions options, Hello hello,
                                                 Handlers handlers) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<Rope> first, EncodeFrame({std::move(hello)}));
  const auto link = std::make_shared<DialledLink>(std::move(handlers));
  link->Start(std::move(options), std::move(first));
  return link;
}

void Link::Accept(std::shared_ptr<ServerCall> call, Greeter greet) {
  std::make_shared<AcceptedLink>(std::move(call), std::move(greet))->Read();
}

absl::Status Link::Send(const Frame& frame) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<Rope> messages, EncodeFrame(frame));
  Write(std::move(messages));
  return absl::OkStatus();
}

}  // namespace muster::cluster::internal
