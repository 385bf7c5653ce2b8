// The worker's end of muster.v1.ExecutorService.Execute.

#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "muster/proto/executor_service.fields.h"
#include "muster/rpc/support/failure.h"
#include "muster/service/internal/session_services.h"

namespace muster::internal {
namespace {

// Bounds the Computes that are running, and the messages that the driver has not taken.
constexpr size_t kMostUnanswered = 1 << 20;

struct Batch {
  std::string session;
  std::optional<SessionTerms> open;
  std::vector<Request> steps;
};

class ExecuteStream : public std::enable_shared_from_this<ExecuteStream> {
 public:
  ExecuteStream(std::shared_ptr<SessionTable> sessions, std::shared_ptr<ServerCall> call)
      : sessions_(std::move(sessions)),
        call_(std::move(call)),
        assembler_(std::in_place, AssemblerOptions(*sessions_)) {}

  // It lives until the driver has sent its last message and every Compute is answered.
  ~ExecuteStream() {
    if (!own_session_.empty()) {
      sessions_->Close(own_session_, SessionLost("the stream ended")).IgnoreError();
    }
    call_->End(absl::OkStatus());
  }

  void ReadNext() {
    call_->Read([self = shared_from_this()](const std::optional<Received>& message) {
      const absl::Status status = message ? self->Take(*message) : absl::OkStatus();
      if (message && status.ok()) return self->ReadNext();
      self->assembler_.reset();
      if (!status.ok()) self->call_->End(status);
    });
  }

 private:
  Batch ReadBatch(Reader& in) {
    Batch batch;
    for (const int field : in.Fields()) {
      if (field == v1::ExecuteRequest::kSessionFieldNumber) batch.session = in.Text();
      if (field == v1::ExecuteRequest::kOpenFieldNumber) batch.open = ReadSessionTerms(in);
      if (field != v1::ExecuteRequest::kStepFieldNumber) continue;
      for (const int verb : in.Fields()) {
        if (verb > static_cast<int>(Verb::kCancel)) {
          in.Fail(Unimplemented("steps of kind ", verb, " are not supported"));
        } else {
          batch.steps.push_back(
              ReadRequest(in, static_cast<Verb>(verb), *assembler_, sessions_->computations()));
        }
      }
    }
    return batch;
  }

  // A failure here ends the stream.
  absl::Status Take(const Received& message) {
    MUSTER_ASSIGN_OR_RETURN(Batch batch,
                            Decode(message.pieces, [&](Reader& in) { return ReadBatch(in); }));
    if (!session_) MUSTER_RETURN_IF_ERROR(Start(batch));
    for (Request& step : batch.steps) {
      if (step.creation) MUSTER_RETURN_IF_ERROR(Create(step.ref, *std::move(step.creation)));
      if (step.verb == Verb::kCompute) MUSTER_RETURN_IF_ERROR(StartCompute(step));
      if (step.verb == Verb::kDispose) session_->Dispose(step.disposed).IgnoreError();
      if (step.verb == Verb::kCancel) Cancel(step.compute_id);
    }
    return absl::OkStatus();
  }

  absl::Status Start(Batch& first) {
    if (!first.open) {
      MUSTER_ASSIGN_OR_RETURN(
          session_, UseSession(*sessions_, first.session, *call_, SessionTable::IfNone::kOpen));
      return absl::OkStatus();
    }
    const auto end_if_refused = [call = call_](const absl::StatusOr<std::string>& id) {
      if (!id.ok()) call->End(id.status());
    };
    MUSTER_ASSIGN_OR_RETURN(SessionTable::Opened opened,
                            sessions_->Open(std::move(first.open->cardinalities),
                                            sessions_->options().lease, end_if_refused));
    own_session_ = std::move(opened.id);
    session_ = std::move(opened.session);
    return absl::OkStatus();
  }

  absl::Status Create(Ref ref, absl::StatusOr<Creation> creation) {
    if (ref == 0) return InvalidArgument("a Create step must choose its reference");
    absl::Status status = creation.status();
    if (status.ok()) status = session_->Create(ref, *std::move(creation)).status();
    return status.ok() ? status : session_->CreateFailure(ref, std::move(status));
  }

  absl::Status StartCompute(const Request& step) {
    const CancelSource cancel(call_->over());
    const size_t most = sessions_->options().max_calls;
    bool too_many = false;
    {
      const std::lock_guard lock(mutex_);
      too_many = running_.size() >= most;
      if (running_.size() + call_->backlog() >= kMostUnanswered) {
        return ResourceExhausted("a stream may have at most ", kMostUnanswered, " answers due");
      }
      if (!running_.emplace(step.compute_id, cancel).second) {
        return InvalidArgument("a Compute with the id ", step.compute_id, " is already running");
      }
    }
    if (too_many) {
      Answer(step.compute_id, ResourceExhausted("a stream may have at most ", most,
                                                " Computes in flight (max-calls)"));
      return absl::OkStatus();
    }
    Compute(*session_, step, cancel.token())
        .OnReady([self = shared_from_this(), id = step.compute_id](absl::StatusOr<Value> value) {
          self->Answer(id, value);
        });
    return absl::OkStatus();
  }

  void Cancel(uint64_t id) {
    std::unique_lock lock(mutex_);
    const auto found = running_.find(id);
    if (found == running_.end()) return;
    const CancelSource cancel = found->second;
    lock.unlock();
    cancel.Cancel();
  }

  void Answer(uint64_t id, const absl::StatusOr<Value>& value) {
    {
      const std::lock_guard lock(mutex_);
      running_.erase(id);
    }
    auto messages = value.ok() ? EncodeResult(id, *value) : value.status();
    if (messages.ok()) return call_->Send(*std::move(messages), std::nullopt);
    absl::StatusOr<Rope> failure = Encode([&](Writer& out) {
      out.Number(v1::ComputeResponse::kIdFieldNumber, id);
      out.Message(v1::ComputeResponse::kFailureFieldNumber,
                  [&] { WriteFailure(out, messages.status()); });
    });
    failure.ok() ? call_->Send({*std::move(failure)}, std::nullopt) : call_->End(failure.status());
  }

  const std::shared_ptr<SessionTable> sessions_;
  const std::shared_ptr<ServerCall> call_;

  // These belong to the reading, which is on one thread at a time.
  std::optional<Assembler> assembler_;
  std::shared_ptr<Session> session_;
  std::string own_session_;  // The id of a session that ends with the stream.

  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, CancelSource> running_;
};

}  // namespace

void ServeExecute(std::shared_ptr<SessionTable> sessions, std::shared_ptr<ServerCall> call) {
  std::make_shared<ExecuteStream>(std::move(sessions), std::move(call))->ReadNext();
}

}  // namespace muster::internal
