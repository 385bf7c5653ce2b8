// The driver's end of muster.v1.ExecutorService.Execute.

#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "muster/base/support/timer.h"
#include "muster/executors/support/pool_errors.h"
#include "muster/proto/executor_service.fields.h"
#include "muster/rpc/support/failure.h"
#include "muster/service/internal/driver_sessions.h"
#include "muster/service/internal/messages.h"
#include "muster/service/internal/waiter.h"

namespace muster::internal {
namespace {

// Steps gather into one message until a Compute needs them, or until one of these is reached.
constexpr absl::Duration kLinger = absl::Milliseconds(2);
constexpr size_t kBatchBytes = 256 << 10;
constexpr size_t kBatchDisposals = 1024;

class StreamingSession final : public RemoteSession,
                               public std::enable_shared_from_this<StreamingSession> {
 public:
  StreamingSession(Link link, const Cardinalities& cardinalities) : link_(std::move(link)) {
    batch_.Message(v1::ExecuteRequest::kOpenFieldNumber,
                   [&] { WriteCardinalities(batch_, cardinalities); });
  }

  ~StreamingSession() override {
    if (call_) call_->Cancel();
  }

  absl::Status Create(Ref ref, Creation creation) override {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Rope> requests, EncodeCreation("", ref, creation));
    const std::lock_guard lock(mutex_);
    MUSTER_RETURN_IF_ERROR(health_);
    for (const Rope& request : requests) {
      if (batch_.size() + SizeOf(request) > kBatchBytes) Flush();
      batch_.Message(v1::ExecuteRequest::kStepFieldNumber,
                     [&] { batch_.Bytes(static_cast<int>(VerbOf(creation)), request); });
    }
    batch_.size() > kBatchBytes ? Flush() : FlushSoon();
    return absl::OkStatus();
  }

  Pending<Value> Compute(Ref ref, const CancelToken& cancel) override {
    const auto waiter = std::make_shared<Waiter>();
    Pending<Value> result = waiter->pending();
    std::unique_lock lock(mutex_);
    MUSTER_RETURN_IF_ERROR(health_);
    const uint64_t id = ++last_id_;
    running_.emplace(id, Running{waiter, shared_from_this()});
    AddStep(Verb::kCompute, [&] { WriteCompute(batch_, "", ref, id, cancel.deadline()); });
    Flush();
    lock.unlock();
    waiter->Watch(cancel, [weak = weak_from_this(), id] {
      if (const auto self = weak.lock()) self->Cancel(id);
    });
    return result;
  }

  void Dispose(Ref ref) override {
    const std::lock_guard lock(mutex_);
    if (!health_.ok()) return;
    disposed_.push_back(ref);
    disposed_.size() >= kBatchDisposals ? Flush() : FlushSoon();
  }

  absl::Status health() const override {
    const std::lock_guard lock(mutex_);
    return health_;
  }

 private:
  struct Running {
    std::shared_ptr<Waiter> waiter;
    std::shared_ptr<StreamingSession> session;
  };

  // AddStep, Flush, SendBatch, FlushSoon and Connect need the lock.
  void AddStep(Verb verb, absl::FunctionRef<void()> write) {
    batch_.Message(v1::ExecuteRequest::kStepFieldNumber,
                   [&] { batch_.Message(static_cast<int>(verb), write); });
  }

  void Flush() {
    if (!disposed_.empty()) AddStep(Verb::kDispose, [&] { WriteDispose(batch_, "", disposed_); });
    disposed_.clear();
    if (batch_.size() > 0) SendBatch();
    if (call_) call_->ResumeReading();
  }

  void SendBatch() {
    std::vector<Rope> messages;
    // Each step was encoded once already, so the batch cannot fail.
    messages.push_back(std::exchange(batch_, {}).Finish().value_or(Rope()));
    call_ ? call_->Send(std::move(messages)) : Connect(std::move(messages));
  }

  void FlushSoon() {
    if (std::exchange(lingering_, true)) return;
    linger_ = Timer(kLinger, [weak = weak_from_this()] {
      const auto self = weak.lock();
      if (!self) return;
      const std::lock_guard lock(self->mutex_);
      self->lingering_ = false;
      self->Flush();
    });
  }

  void Connect(std::vector<Rope> first) {
    ClientCall::Handlers handlers;
    handlers.on_message = [weak = weak_from_this()](const Received& message) {
      if (const auto self = weak.lock()) self->Take(message);
    };
    handlers.on_end = [weak = weak_from_this()](const ClientCall::Outcome& outcome) {
      if (const auto self = weak.lock()) self->End(outcome);
    };
    call_ = link_.connection->Start(Concat(kExecutorService, "/Execute"), std::move(first),
                                    Connection::Requests::kMoreFollow, absl::InfiniteFuture(),
                                    std::move(handlers));
  }

  void Cancel(uint64_t id) {
    const std::lock_guard lock(mutex_);
    if (running_.erase(id) == 0) return;
    batch_.Message(v1::ExecuteRequest::kStepFieldNumber,
                   [&] { batch_.Number(static_cast<int>(Verb::kCancel), id); });
    Flush();
  }

  void Take(const Received& message) {
    absl::StatusOr<Answer> answer =
        Decode(message.pieces, [&](Reader& in) { return ReadAnswer(in, *assembler_); });
    if (absl::IsResourceExhausted(answer.status())) return Lose(OwnFailure(answer.status()));
    if (!answer.ok()) return Lose(link_.Lost(answer.status()));
    if (!answer->result) return;
    if (IsSessionLost(answer->result->status())) return Lose(link_.Lost(answer->result->status()));
    std::unique_lock lock(mutex_);
    const auto done = running_.extract(answer->id);
    if (done && running_.empty()) {
      call_->PauseReading();
      FlushSoon();
    }
    lock.unlock();
    if (done) done.mapped().waiter->Set(link_.Located(*std::move(answer->result)));
  }

  void End(const ClientCall::Outcome& outcome) {
    assembler_.reset();
    const absl::Status& status = outcome.status;
    const bool refused = outcome.from_muster && !status.ok() && !IsSessionLost(status);
    Lose(refused ? link_.Located(status).status() : link_.Lost(status));
  }

  void Lose(const absl::Status& reason) {
    std::unique_lock lock(mutex_);
    if (!health_.ok()) return;
    health_ = reason;
    call_->Cancel();
    const auto running = std::exchange(running_, {});
    lock.unlock();
    for (const auto& [id, compute] : running) compute.waiter->Set(reason);
  }

  const Link link_;
  std::optional<Assembler> assembler_{std::in_place, Assembler::Options()};

  mutable std::mutex mutex_;
  absl::Status health_;
  std::shared_ptr<ClientCall> call_;
  Writer batch_;
  std::vector<Ref> disposed_;
  bool lingering_ = false;
  Timer linger_;
  uint64_t last_id_ = 0;
  absl::flat_hash_map<uint64_t, Running> running_;
};

}  // namespace

std::shared_ptr<RemoteSession> OpenStreamingSession(Link link, const Cardinalities& cardinalities) {
  return std::make_shared<StreamingSession>(std::move(link), cardinalities);
}

}  // namespace muster::internal
