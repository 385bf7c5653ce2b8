#include "muster/executors/internal/executor_runner.h"

#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "muster/base/status.h"
#include "muster/executors/internal/builtins.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/internal/pass_codec.h"
#include "muster/executors/internal/pass_trace.h"

namespace muster::internal {
namespace {

class ExecutorRunner final : public PassRunner,
                             public std::enable_shared_from_this<ExecutorRunner> {
 public:
  explicit ExecutorRunner(std::shared_ptr<Executor> executor) : executor_(std::move(executor)) {}

  Pending<PassResult> Run(Pass pass, const CancelToken& cancel) override try {
    std::vector<Sink::Kind> sinks;
    for (const Sink& sink : pass.sinks) sinks.push_back(sink.kind);
    Promise<PassResult> promise;
    Pending<PassResult> pending = promise.pending();
    executor_->Compute(CreatePassCall(pass), cancel)
        .OnReady([self = shared_from_this(), sinks = std::move(sinks), count = pass.range.count,
                  timeline = pass.timeline,
                  promise = std::move(promise)](absl::StatusOr<Value> reply) mutable {
          if (reply.ok()) reply = DetachTimeline(*std::move(reply), timeline.get());
          if (reply.ok()) return promise.Set(DecodePassResult(*std::move(reply), sinks, count));
          if (!absl::IsCancelled(reply.status())) self->Forget();
          promise.Set(reply.status());
        });
    return pending;
  } catch (...) {
    return StatusFromCurrentException();
  }

  Pending<Value> Locate(Value members, const CancelToken& cancel) override {
    return CallThrough(*executor_, IntrinsicValue(kLocateUri),
                       Value::AtAllClients(std::move(members)), {}, cancel);
  }

  void Close() override {
    Forget();
    executor_->Close();
  }

 private:
  struct Sent {
    Handle handle;
    uint64_t expiry = 0;  // The number of the pass at which it is dropped.
  };

  Handle Send(Value value) { return executor_->CreateValue(Value::AtAllClients(std::move(value))); }

  Handle CreatePassCall(const Pass& pass) {
    EncodedPass encoded = EncodePass(pass);
    if (!pass.sinks.empty()) NotePass(pass.sinks[0].key);
    std::vector<Handle> shared;
    for (Value& value : encoded.shared) shared.push_back(SendOnce(std::move(value)));
    Handle argument = executor_->CreateTuple({Send(std::move(encoded.outline)),
                                              executor_->CreateTuple(std::move(shared)),
                                              Send(std::move(encoded.own))});
    return executor_->CreateCall(executor_->CreateValue(IntrinsicValue(kPassUri)),
                                 std::move(argument));
  }

  // The ranges of one pass have the same keys.
  void NotePass(const RandomKey& key) {
    std::vector<Handle> dropped;
    const std::lock_guard lock(mutex_);
    if (std::exchange(last_key_, key) == key) return;
    ++passes_;
    for (auto entry = sent_.begin(); entry != sent_.end();) {
      const auto current = entry++;
      if (current->second.expiry <= passes_)
        dropped.push_back(sent_.extract(current).mapped().handle);
    }
  }

  Handle SendOnce(Value value) {
    const Digest digest = value.ComputeDigest();
    const uint64_t lifetime = value.is_computation() ? 32 : 2;
    std::unique_lock lock(mutex_);
    if (const auto found = sent_.find(digest); found != sent_.end()) {
      found->second.expiry = passes_ + lifetime;
      return found->second.handle;
    }
    lock.unlock();
    Handle handle = Send(std::move(value));
    lock.lock();
    sent_.try_emplace(digest, Sent{handle, passes_ + lifetime});
    return handle;
  }

  void Forget() {
    absl::flat_hash_map<Digest, Sent> dropped;
    const std::lock_guard lock(mutex_);
    dropped.swap(sent_);
  }

  const std::shared_ptr<Executor> executor_;
  std::mutex mutex_;
  absl::flat_hash_map<Digest, Sent> sent_;
  RandomKey last_key_;
  uint64_t passes_ = 0;
};

}  // namespace

std::shared_ptr<PassRunner> MakeExecutorRunner(std::shared_ptr<Executor> executor) {
  return std::make_shared<ExecutorRunner>(std::move(executor));
}

}  // namespace muster::internal
