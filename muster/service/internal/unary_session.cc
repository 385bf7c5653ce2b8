// The driver's end of a session that takes one RPC for each request.

#include <deque>
#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/time/clock.h"
#include "muster/base/support/timer.h"
#include "muster/executors/support/pool_errors.h"
#include "muster/service/internal/driver_sessions.h"
#include "muster/service/internal/outline.h"
#include "muster/service/internal/waiter.h"

namespace muster::internal {
namespace {

// Disposals gather into one request until one of these is reached.
constexpr absl::Duration kLinger = absl::Milliseconds(20);
constexpr size_t kBatchDisposals = 256;

using Rpc = UnaryProtocol::Rpc;

// Requests wait in one queue. Each is a turn, which ends when the worker has answered; but a
// Compute's turn ends as soon as it is sent. A later RPC may overtake it, so its value is not
// disposed of until it has ended.
class UnarySession final : public RemoteSession, public std::enable_shared_from_this<UnarySession> {
 public:
  UnarySession(Link link, std::unique_ptr<const UnaryProtocol> protocol)
      : link_(std::move(link)), protocol_(std::move(protocol)) {}

  ~UnarySession() override {
    if (id_.empty() || !health_.ok()) return;
    if (absl::StatusOr<Rpc> close = protocol_->Close(id_); close.ok()) {
      link_.connection->Start(close->method, std::move(close->messages),
                              Connection::Requests::kAllGiven, absl::Now() + absl::Seconds(10),
                              {[](const Received&) {}, [](const ClientCall::Outcome&) {}});
    }
  }

  void Open(const Cardinalities& cardinalities) {
    Enqueue([this, cardinalities] {
      return Ask(
          protocol_->Open(cardinalities), [this](Reader& in) { Begin(protocol_->ReadOpened(in)); },
          [this](const absl::Status& failure) { Lose(failure); });
    });
  }

  absl::Status Create(Ref ref, Creation creation) override {
    Enqueue([this, ref, creation = std::move(creation)]() mutable {
      return SendCreation(ref, std::move(creation));
    });
    return absl::OkStatus();
  }

  Pending<Value> Compute(Ref ref, const CancelToken& cancel) override {
    const auto waiter = std::make_shared<Waiter>();
    Pending<Value> result = waiter->pending();
    waiter->Watch(cancel);
    Enqueue([self = shared_from_this(), ref, cancel, waiter] {
      self->SendCompute(ref, cancel, waiter);
      return Turn::kOver;
    });
    return result;
  }

  void Dispose(Ref ref) override {
    std::unique_lock lock(mutex_);
    disposed_.push_back(ref);
    if (disposed_.size() == 1) linger_ = After(kLinger, &UnarySession::FlushDisposals);
    if (disposed_.size() < kBatchDisposals) return;
    lock.unlock();
    FlushDisposals();
  }

  absl::Status health() const override {
    const std::lock_guard lock(mutex_);
    return health_;
  }

 private:
  enum class Turn : uint8_t { kOver, kAwaitsAnswer };
  using Request = absl::AnyInvocable<Turn()>;

  // A value at the worker.
  struct Placed {
    absl::StatusOr<std::string> id;
    Outline outline;
  };

  // A value with Computes in flight.
  struct Computing {
    int calls = 0;
    bool disposed = false;
  };

  Timer After(absl::Duration delay, void (UnarySession::*method)()) {
    return {delay, [weak = weak_from_this(), method] {
              if (const auto self = weak.lock()) ((*self).*method)();
            }};
  }

  void Enqueue(Request request) {
    std::unique_lock lock(mutex_);
    queue_.push_back(std::move(request));
    if (std::exchange(in_turn_, true)) return;
    lock.unlock();
    TakeTurns();
  }

  void TakeTurns() {
    for (Turn turn = Turn::kOver; turn == Turn::kOver;) {
      std::unique_lock lock(mutex_);
      in_turn_ = !queue_.empty();
      if (!in_turn_) return;
      Request request = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      turn = request();
    }
  }

  // Starts an RPC, whose messages go to `read`. `done` gets its status, or that of a bad message.
  std::shared_ptr<ClientCall> Start(Rpc rpc, absl::Time deadline,
                                    absl::AnyInvocable<void(Reader&)> read,
                                    absl::AnyInvocable<void(absl::Status)> done) {
    const auto status = std::make_shared<absl::Status>();
    ClientCall::Handlers handlers;
    handlers.on_message = [status, read = std::move(read)](const Received& message) mutable {
      const absl::Status decoded =
          Decode(message.pieces, [&](Reader& in) { return read(in), true; }).status();
      status->Update(absl::IsResourceExhausted(decoded) ? OwnFailure(decoded) : decoded);
    };
    handlers.on_end = [self = shared_from_this(), status,
                       done = std::move(done)](const ClientCall::Outcome& outcome) mutable {
      if (self->protocol_->LosesSession(outcome)) {
        self->Lose(self->link_.Lost(outcome.status));
        return done(self->health());
      }
      status->Update(outcome.status);
      done(status->ok() ? *status : self->link_.Located(*status).status());
    };
    return link_.connection->Start(rpc.method, std::move(rpc.messages),
                                   Connection::Requests::kAllGiven, deadline, std::move(handlers));
  }

  // Sends an RPC that holds the turn until it is answered.
  Turn Ask(absl::StatusOr<Rpc> rpc, absl::AnyInvocable<void(Reader&)> read,
           absl::AnyInvocable<void(const absl::Status&)> fail) {
    absl::Status status = health();
    status.Update(rpc.status());
    if (!status.ok()) {
      fail(status);
      return Turn::kOver;
    }
    Start(*std::move(rpc), absl::InfiniteFuture(), std::move(read),
          [this, fail = std::move(fail)](const absl::Status& outcome) mutable {
            if (!outcome.ok()) fail(outcome);
            TakeTurns();
          });
    return Turn::kAwaitsAnswer;
  }

  void Begin(UnaryProtocol::Opened opened) {
    id_ = std::move(opened.session);
    lease_ = opened.lease;
    if (lease_ != absl::InfiniteDuration()) RenewLater();
  }

  void RenewLater() {
    const std::lock_guard lock(mutex_);
    if (health_.ok()) renewal_ = After(std::max(lease_ / 3, kLinger), &UnarySession::Renew);
  }

  void Renew() {
    if (absl::StatusOr<Rpc> rpc = protocol_->Renew(id_); rpc.ok()) {
      Start(
          *std::move(rpc), absl::InfiniteFuture(), [](Reader&) {},
          [this](const absl::Status&) { RenewLater(); });
    }
  }

  absl::StatusOr<Rpc> Prepare(Creation creation, Outline& outline) {
    std::vector<std::string> ids;
    std::vector<Outline> outlines;
    for (const Ref ref : creation.inputs) {
      const Placed& input = values_[ref];
      MUSTER_ASSIGN_OR_RETURN(ids.emplace_back(), input.id);
      outlines.push_back(input.outline);
    }
    if (protocol_->IsUntyped()) {
      MUSTER_ASSIGN_OR_RETURN(outline, Infer(creation, outlines));
    }
    return protocol_->Create(id_, std::move(creation), ids);
  }

  Turn SendCreation(Ref ref, Creation creation) {
    Outline outline;
    absl::StatusOr<Rpc> rpc = Prepare(std::move(creation), outline);
    values_[ref] = {absl::InternalError("the worker gave no reference"), std::move(outline)};
    return Ask(
        std::move(rpc), [this, ref](Reader& in) { values_[ref].id = protocol_->ReadCreated(in); },
        [this, ref](const absl::Status& failure) { values_[ref].id = failure; });
  }

  void SendCompute(Ref ref, const CancelToken& cancel, const std::shared_ptr<Waiter>& waiter) {
    struct Download {
      Assembler assembler{{}};
      std::optional<Value> value;
      CancelRegistration on_cancel;
    };
    const Placed& placed = values_[ref];
    absl::Status status = health();
    status.Update(placed.id.status());
    status.Update(cancel.status());
    absl::StatusOr<Rpc> rpc = status.ok() ? protocol_->Compute(id_, *placed.id) : status;
    if (!rpc.ok()) return waiter->Set(rpc.status());

    const auto download = std::make_shared<Download>();
    const auto read = [this, download](Reader& in) {
      download->value = protocol_->ReadResult(in, download->assembler);
    };
    const auto done = [this, ref, download, waiter,
                       type = placed.outline.type](const absl::Status& outcome) {
      EndCompute(ref);
      if (!outcome.ok()) return waiter->Set(outcome);
      if (!download->value) return waiter->Set(absl::DataLossError("the result was cut short"));
      Value& value = *download->value;
      waiter->Set(type ? std::move(value).WithNamesFrom(*type) : std::move(value));
    };
    BeginCompute(ref);
    const std::weak_ptr call = Start(*std::move(rpc), cancel.deadline(), read, done);
    download->on_cancel = cancel.OnCancel([call] {
      if (const auto running = call.lock()) running->Cancel();
    });
  }

  void BeginCompute(Ref ref) {
    const std::lock_guard lock(mutex_);
    ++computing_[ref].calls;
  }

  void EndCompute(Ref ref) {
    std::unique_lock lock(mutex_);
    if (--computing_[ref].calls > 0) return;
    const bool disposed = computing_.extract(ref).mapped().disposed;
    lock.unlock();
    if (disposed) Dispose(ref);
  }

  // Whether the value is being computed, and so is left for EndCompute to dispose of.
  bool PutOffDisposal(Ref ref) {
    const std::lock_guard lock(mutex_);
    const auto found = computing_.find(ref);
    if (found != computing_.end()) found->second.disposed = true;
    return found != computing_.end();
  }

  void FlushDisposals() {
    std::unique_lock lock(mutex_);
    std::vector<Ref> refs = std::exchange(disposed_, {});
    lock.unlock();
    Enqueue([this, refs = std::move(refs)] { return SendDisposals(refs); });
  }

  Turn SendDisposals(std::span<const Ref> refs) {
    std::vector<std::string> ids;
    for (const Ref ref : refs) {
      if (PutOffDisposal(ref)) continue;
      const auto entry = values_.extract(ref);
      if (entry && entry.mapped().id.ok()) ids.push_back(*entry.mapped().id);
    }
    if (ids.empty()) return Turn::kOver;
    return Ask(protocol_->Dispose(id_, ids), [](Reader&) {}, [](const absl::Status&) {});
  }

  void Lose(const absl::Status& reason) {
    const std::lock_guard lock(mutex_);
    health_.Update(reason);
  }

  const Link link_;
  const std::unique_ptr<const UnaryProtocol> protocol_;

  // Set by the first turn.
  std::string id_;
  absl::Duration lease_;
  // Belongs to whoever has the turn.
  absl::flat_hash_map<Ref, Placed> values_;

  mutable std::mutex mutex_;
  absl::Status health_;
  std::deque<Request> queue_;
  bool in_turn_ = false;
  std::vector<Ref> disposed_;
  absl::flat_hash_map<Ref, Computing> computing_;
  Timer linger_;
  Timer renewal_;
};

}  // namespace

std::shared_ptr<RemoteSession> OpenUnarySession(Link link, const Cardinalities& cardinalities,
                                                std::unique_ptr<const UnaryProtocol> protocol) {
  const auto session = std::make_shared<UnarySession>(std::move(link), std::move(protocol));
  session->Open(cardinalities);
  return session;
}

}  // namespace muster::internal
