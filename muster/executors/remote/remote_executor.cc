#include <atomic>
#include <mutex>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/support/pool_errors.h"
#include "muster/executors/support/remote_session.h"

namespace muster::internal {
namespace {

// A value in a session, or the reason why it never got there.
struct RemoteValue final : Handle::State {
  ~RemoteValue() override {
    if (session) session->Dispose(ref);
  }

  uint64_t executor_id = 0;
  absl::Status failure;
  std::shared_ptr<RemoteSession> session;  // Null after a failure.
  Ref ref = 0;
};

class RemoteExecutor final : public Executor {
 public:
  explicit RemoteExecutor(std::function<std::shared_ptr<RemoteSession>()> open)
      : open_(std::move(open)) {}

  Handle CreateValue(Value value) override { return Create({std::move(value)}, {}); }

  Handle CreateCall(Handle function, std::optional<Handle> argument,
                    const CallOptions& options) override {
    std::vector<Handle> inputs;
    inputs.push_back(std::move(function));
    if (argument) inputs.push_back(*std::move(argument));
    return Create({.what = options, .origin = CurrentCallOrigin()}, inputs);
  }

  Handle CreateTuple(std::vector<Handle> elements, Names names) override {
    return Create({std::move(names)}, elements);
  }

  Handle CreateSelection(Handle source, Selector selector) override {
    return Create({std::move(selector)}, {std::move(source)});
  }

  Pending<Value> Compute(Handle value, const CancelToken& cancel) override {
    MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<RemoteValue> remote, Unwrap(value));
    MUSTER_RETURN_IF_ERROR(cancel.status());
    return remote->session->Compute(remote->ref, cancel);
  }

  void Close() override {
    std::shared_ptr<RemoteSession> closed;
    const std::lock_guard lock(mutex_);
    closed.swap(session_);
  }

 private:
  absl::StatusOr<std::shared_ptr<RemoteValue>> Unwrap(const Handle& handle) const {
    std::shared_ptr<RemoteValue> remote = handle.As<RemoteValue>();
    if (!remote || remote->executor_id != id_) return ForeignHandle();
    MUSTER_RETURN_IF_ERROR(remote->failure);
    MUSTER_RETURN_IF_ERROR(remote->session->health());
    return remote;
  }

  std::shared_ptr<RemoteSession> CurrentSession() {
    std::shared_ptr<RemoteSession> lost;
    const std::lock_guard lock(mutex_);
    if (!session_ || !session_->health().ok()) lost = std::exchange(session_, open_());
    return session_;
  }

  absl::Status Send(Creation creation, const std::vector<Handle>& inputs, RemoteValue& result) {
    std::shared_ptr<RemoteSession> session;
    for (const Handle& handle : inputs) {
      MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<RemoteValue> input, Unwrap(handle));
      if (session && session != input->session) {
        return Error(
            absl::StatusCode::kUnavailable,
            "values from before and after the remote executor was closed cannot be joined");
      }
      session = input->session;
      creation.inputs.push_back(input->ref);
    }
    if (!session) session = CurrentSession();
    result.ref = next_ref_++;
    if (absl::Status status = session->Create(result.ref, std::move(creation)); !status.ok()) {
      // If the session is healthy, the value could not be encoded, and the worker never saw it.
      return session->health().ok() ? OwnFailure(std::move(status)) : status;
    }
    result.session = std::move(session);
    return absl::OkStatus();
  }

  Handle Create(Creation creation, const std::vector<Handle>& inputs) {
    auto result = std::make_shared<RemoteValue>();
    result->executor_id = id_;
    result->failure = Send(std::move(creation), inputs, *result);
    return Handle(std::move(result));
  }

  static inline std::atomic<uint64_t> next_id_ = 0;

  const uint64_t id_ = next_id_++;
  const std::function<std::shared_ptr<RemoteSession>()> open_;
  std::atomic<Ref> next_ref_ = 1;
  std::mutex mutex_;
  std::shared_ptr<RemoteSession> session_;
};

}  // namespace

std::shared_ptr<Executor> MakeSessionExecutor(
    std::function<std::shared_ptr<RemoteSession>()> open) {
  return std::make_shared<RemoteExecutor>(std::move(open));
}

}  // namespace muster::internal
