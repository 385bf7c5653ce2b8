// The worker's end of a session: one driver's values, over an executor.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "muster/executors/factory.h"
#include "muster/executors/support/remote_session.h"
#include "muster/serialization/support/codec.h"
#include "muster/service/internal/work_queue.h"

namespace muster::internal {

// References from here up are the worker's to choose.
inline constexpr Ref kFirstWorkerRef = Ref{1} << 63;

// No method waits for the executor, which may be a user's own and block. Each request is queued for
// the blocking pool, and reaches the executor once the requests that make its inputs have. All
// methods are safe on any thread. Once the session is closed, they fail with the reason.
class Session : public std::enable_shared_from_this<Session> {
 public:
  struct Options {
    bool check_types = false;
    // Bounds its references, and its requests that have yet to reach the executor.
    size_t max_values = 0;
    // Bounds the values that were sent, and are still referred to.
    size_t max_bytes = 0;
    // In a seeded run, gives the key of a call that has none, before its argument is mixed in.
    std::function<std::optional<RandomKey>()> next_key;
  };

  // What a TFF client's requests have shown of its version.
  struct Peer {
    std::optional<TensorForm> tensors;
    std::optional<SequenceForm> sequences;
  };

  Session(Cardinalities cardinalities, Options options);

  // Gets the executor from the factory, on a thread that may block, and then calls `done`. Call it
  // once, first. Requests need not wait for it.
  void Open(std::shared_ptr<ExecutorFactory> factory, absl::AnyInvocable<void(absl::Status)> done);

  // `ref` must be unused, or 0 to have one chosen. Fails with NOT_FOUND for an unknown input.
  absl::StatusOr<Ref> Create(Ref ref, Creation creation);

  // Gives `ref` a value that fails to compute.
  absl::Status CreateFailure(Ref ref, absl::Status failure);

  // The result comes as soon as `cancel` fires, even if the executor goes on.
  Pending<Value> Compute(Ref ref, const CancelToken& cancel);

  // Disposes of the known ones, and fails with NOT_FOUND if any is not.
  absl::Status Dispose(std::span<const Ref> refs);

  // Cancels its work, and drops its values.
  void Close(absl::Status reason);

  size_t references() const;
  size_t value_bytes() const;
  int64_t num_clients() const;

  // Adds the evidence to what is known, and gives all of it.
  Peer Learn(const Peer& evidence);

 private:
  struct Slot;
  struct Request;
  using Slots = std::vector<std::shared_ptr<Slot>>;
  using Handles = absl::StatusOr<std::vector<Handle>>;

  // These need the lock.
  absl::Status CheckRoom(Ref ref, size_t bytes = 0) const;
  absl::StatusOr<Slots> Find(std::span<const Ref> refs) const;
  Handles TakeHandles(Slots& inputs) const;

  // Gives a call that has no key its own, and gives the digest of what is created.
  Digest Identify(Creation& creation, const Slots& inputs);
  RandomKey NextKey(const Slots& inputs);

  // Calls `use` with the inputs' handles, or with the first failure, once all have one.
  void Schedule(Slots inputs, absl::AnyInvocable<void(Handles)> use);
  void Post(std::unique_ptr<Request> request);
  void Run(std::unique_ptr<Request> request);
  void Fill(Slot& slot, absl::StatusOr<Handle> handle);

  const Cardinalities cardinalities_;
  const Options options_;
  const std::shared_ptr<WorkQueue> queue_ = std::make_shared<WorkQueue>();
  const CancelSource closed_;
  // Filled, with an empty handle, once `executor_` is set.
  const std::shared_ptr<Slot> opened_;
  std::shared_ptr<Executor> executor_;
  std::atomic<uint64_t> invocations_ = 0;
  std::atomic<bool> serves_passes_ = false;
  std::atomic<size_t> queued_requests_ = 0;  // Those that have yet to reach the executor.

  mutable std::mutex mutex_;
  absl::flat_hash_map<Ref, std::shared_ptr<Slot>> values_;
  size_t value_bytes_ = 0;
  Peer peer_;
};

}  // namespace muster::internal
