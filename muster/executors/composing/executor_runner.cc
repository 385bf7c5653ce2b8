#include "muster/executors/composing/executor_runner.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "muster/base/status.h"
#include "muster/base/support/system/clocks.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/passes/query_codec.h"
#include "muster/executors/support/passes/pass_codec.h"
#include "muster/executors/support/pool_errors.h"
#include "muster/values/support/resident.h"

namespace muster::internal {
namespace {

// The most that one worker keeps of clients' resident members. Later ones are sent with each range.
// None is ever dropped for another: cohorts go round all the clients, so a cache that is too small
// for them would drop each just before it is needed.
constexpr size_t kMostKeptBytes = size_t{1} << 30;
constexpr size_t kMostKeptValues = size_t{1} << 16;

// Running out of memory while a request is put together is no fault of the child.
absl::Status CaughtHere() {
  const absl::Status status = StatusFromCurrentException();
  return absl::IsResourceExhausted(status) ? OwnFailure(status) : status;
}

// The sessions of a coordinator share its runners, so with a weak hash one driver could craft a
// value that is then taken for another's. SHA-256 is slow, so it is computed once for all the
// ranges of a pass. A resident value needs no digest.
std::vector<Digest> DigestsOf(const std::vector<Value>& shared, const Pass& pass) {
  SharedDigests own;
  SharedDigests& known = pass.shared_digests ? *pass.shared_digests : own;
  std::call_once(known.set, [&] {
    known.digests.resize(shared.size());
    std::ranges::transform(shared, known.digests.begin(), [](const Value& value) {
      return FindResident(value) ? Digest() : value.ComputeDigest(HashFunction::kSha256);
    });
  });
  return known.digests;
}

class ExecutorRunner final : public PassRunner,
                             public std::enable_shared_from_this<ExecutorRunner> {
 public:
  explicit ExecutorRunner(std::shared_ptr<Executor> executor) : executor_(std::move(executor)) {}

  Pending<PassResult> Run(Pass pass, const CancelToken& cancel) override try {
    for (ClientStep& step : pass.steps) step.key = index_.ForWorker(step.key);
    for (Sink& sink : pass.sinks) sink.key = index_.ForWorker(sink.key);
    std::vector<Sink::Kind> sinks;
    for (const Sink& sink : pass.sinks) sinks.push_back(sink.kind);
    Promise<PassResult> promise;
    Pending<PassResult> pending = promise.pending();
    executor_->Compute(CreatePassCall(pass), cancel)
        .OnReady([self = shared_from_this(), sinks = std::move(sinks), count = pass.range.count,
                  timeline = pass.timeline,
                  promise = std::move(promise)](absl::StatusOr<Value> reply) mutable {
          if (!reply.ok()) return promise.Set(self->Failed(reply.status()));
          promise.Set(DecodePassResult(*std::move(reply), sinks, count, timeline.get()));
        });
    return pending;
  } catch (...) {
    return CaughtHere();
  }

  Pending<WorkerInfo> Ask(WorkerQuery query, const CancelToken& cancel) override try {
    Promise<WorkerInfo> promise;
    Pending<WorkerInfo> pending = promise.pending();
    CallThrough(*executor_, IntrinsicValue(kQueryUri), Value::AtAllClients(EncodeQuery(query)), {},
                cancel)
        .OnReady([self = shared_from_this(), members = query.locate.elements().size(),
                  promise = std::move(promise)](const absl::StatusOr<Value>& reply) mutable {
          promise.Set(reply.ok() ? DecodeWorkerInfo(*reply, members)
                                 : self->Failed(reply.status()));
        });
    return pending;
  } catch (...) {
    return CaughtHere();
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

  // What the worker keeps of one owner's resident values.
  struct Kept {
    absl::flat_hash_map<Digest, Handle> handles;
    size_t member_bytes = 0;
  };
  using KeptByOwner = std::map<std::weak_ptr<const void>, Kept, std::owner_less<>>;

  Handle Send(Value value) { return executor_->CreateValue(Value::AtAllClients(std::move(value))); }

  Handle CreatePassCall(const Pass& pass) {
    EncodedPass encoded = EncodePass(pass);
    if (!pass.sinks.empty()) NotePass(pass.sinks[0].key);
    std::vector<Handle> shared;
    const std::vector<Digest> digests = DigestsOf(encoded.shared, pass);
    for (size_t i = 0; i < digests.size(); ++i) {
      shared.push_back(SendShared(std::move(encoded.shared[i]), digests[i]));
    }
    Handle argument =
        executor_->CreateTuple({executor_->CreateTuple(std::move(shared)), SendOwn(encoded.own)});
    return executor_->CreateCall(executor_->CreateValue(IntrinsicValue(kPassUri)),
                                 std::move(argument));
  }

  Handle SendShared(Value value, const Digest& digest) {
    if (digest != Digest()) return SendOnce(std::move(value), digest);
    const std::optional<ResidentKey> key = FindResident(value);
    return key ? SendResident(value, *key, /*member_bytes=*/0) : Send(std::move(value));
  }

  // The worker joins nested tuples of placed parts into one value, so a list of members may be sent
  // whole or member by member.
  Handle SendOwn(const Value& message) {
    const auto is_resident = [](const Value& member) { return FindResident(member).has_value(); };
    const auto has_residents = [&](const Value& part) {
      return part.is_tuple() && std::ranges::any_of(part.elements(), is_resident);
    };
    if (std::ranges::none_of(message.elements(), has_residents)) return Send(message);
    std::vector<Handle> parts;
    for (const Value& part : message.elements()) {
      parts.push_back(has_residents(part) ? SendMembers(part.elements()) : Send(part));
    }
    return executor_->CreateTuple(std::move(parts));
  }

  Handle SendMembers(std::span<const Value> members) {
    std::vector<Handle> handles;
    for (const Value& member : members) {
      const std::optional<ResidentKey> key = FindResident(member);
      handles.push_back(key ? SendResident(member, *key, member.MemorySize()) : Send(member));
    }
    return executor_->CreateTuple(std::move(handles));
  }

  // Every range needs a shared value, so keeping one costs the worker no further memory.
  Handle SendResident(const Value& value, const ResidentKey& key, size_t member_bytes) {
    std::unique_lock lock(mutex_);
    const auto& handles = kept_[key.owner].handles;
    if (const auto found = handles.find(key.digest); found != handles.end()) return found->second;
    lock.unlock();
    const Handle handle = Send(value);
    lock.lock();
    if (member_bytes == 0 || HasRoomFor(member_bytes)) {
      Kept& kept = kept_[key.owner];
      if (kept.handles.try_emplace(key.digest, handle).second) kept.member_bytes += member_bytes;
    }
    lock.unlock();
    return handle;
  }

  bool HasRoomFor(size_t bytes) const {
    size_t values = 1;
    for (const auto& [owner, kept] : kept_) {
      bytes += kept.member_bytes;
      values += kept.handles.size();
    }
    return bytes <= kMostKeptBytes && values <= kMostKeptValues;
  }

  // Counts the passes, and drops what has not been used for some. All the ranges of a pass have the
  // same keys, so another key means another pass. Handles are destroyed outside the lock, since
  // that runs the executor's code.
  void NotePass(const RandomKey& key) {
    std::vector<Handle> dropped;
    KeptByOwner ownerless;
    const std::lock_guard lock(mutex_);
    for (auto entry = kept_.begin(); entry != kept_.end();) {
      const auto current = entry++;
      if (current->first.expired()) ownerless.insert(kept_.extract(current));
    }
    if (std::exchange(last_key_, key) == key) return;
    ++passes_;
    for (auto entry = sent_.begin(); entry != sent_.end();) {
      const auto current = entry++;
      if (current->second.expiry <= passes_)
        dropped.push_back(sent_.extract(current).mapped().handle);
    }
  }

  Handle SendOnce(Value value, const Digest& digest) {
    // Functions come back round after round. Other values are mostly one round's large model.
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

  // The child may have lost what it was sent.
  absl::Status Failed(absl::Status status) {
    if (!absl::IsCancelled(status)) Forget();
    return status;
  }

  void Forget() {
    absl::flat_hash_map<Digest, Sent> dropped;
    KeptByOwner no_longer_kept;
    const std::lock_guard lock(mutex_);
    dropped.swap(sent_);
    no_longer_kept.swap(kept_);
  }

  const std::shared_ptr<Executor> executor_;
  const WorkerIndex index_;
  std::mutex mutex_;
  absl::flat_hash_map<Digest, Sent> sent_;
  KeptByOwner kept_;
  RandomKey last_key_;
  uint64_t passes_ = 0;
};

}  // namespace

std::shared_ptr<PassRunner> MakeExecutorRunner(std::shared_ptr<Executor> executor) {
  return std::make_shared<ExecutorRunner>(std::move(executor));
}

}  // namespace muster::internal
