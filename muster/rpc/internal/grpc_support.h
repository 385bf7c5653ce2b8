// What the server and the client share of gRPC. They use its completion queues: in gRPC 1.51 the
// threads of the callback interface sleep for 100 ms after each idle second.
#pragma once

#include <grpcpp/completion_queue.h>
#include <grpcpp/security/auth_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "muster/rpc/support/transport.h"

namespace muster::internal {

// The metadata key of calls on a connection that is `for_another_user`.
inline constexpr char kForAnotherUser[] = "muster-for-another-user";

// A completion queue, and the network threads that drain it: one for every four cores, up to four.
class Poller {
 public:
  // A queue's tag is a pointer to one of these, which the poller calls and deletes.
  using Done = absl::AnyInvocable<void(bool ok)>;

  // An operation that has ended, or nothing.
  struct Event {
    explicit operator bool() const { return done != nullptr; }
    void Handle() { (*std::exchange(done, nullptr))(ok); }

    std::unique_ptr<Done> done;
    bool ok = false;
  };
  enum class Patience : uint8_t { kNone, kEndless };

  static int ThreadCount();

  explicit Poller(std::unique_ptr<grpc::CompletionQueue> queue) : queue_(std::move(queue)) {}

  grpc::CompletionQueue* queue() const { return queue_.get(); }
  void StartThreads();

  // For an owner that drains the queue on threads of its own. Gives nothing if the queue has
  // stopped, or if it is empty and there is no patience.
  Event Next(Patience patience);

  // Has `operation` start something with a tag for `done`. After Stop, `done` fails here instead.
  void Start(absl::FunctionRef<void(void* tag)> operation, Done done);

  // Blocks until every operation is done.
  void Stop();

 private:
  void Drain();

  const std::unique_ptr<grpc::CompletionQueue> queue_;
  std::shared_mutex mutex_;
  bool stopped_ = false;
  std::vector<std::thread> threads_;
};

// Holds a call's messages, because gRPC takes one write at a time.
class Outbox {
 public:
  // A message, the end of the stream, or both.
  struct Item {
    std::optional<Rope> message;
    std::optional<absl::Status> end;
  };

  // Each gives the item that the caller must now write, if there is one.
  std::optional<Item> Add(std::vector<Rope> messages, std::optional<absl::Status> end);
  std::optional<Item> Written(bool ok);

  void JoinMessages();
  size_t size() const;

 private:
  std::optional<Item> TakeNext();
  Rope TakeMessage();

  mutable std::mutex mutex_;
  std::deque<Rope> messages_;
  std::optional<absl::Status> end_;
  bool writing_ = false;
  bool closed_ = false;
  bool joins_ = false;
};

grpc::ByteBuffer ToByteBuffer(const Rope& message);

// Empties the buffer into `take`: here if it is small, and otherwise on a thread that may block.
void Deliver(grpc::ByteBuffer& buffer, absl::AnyInvocable<void(Received)> take);

// Payloads travel in the details, as long as they fit in gRPC's metadata.
grpc::Status ToGrpcStatus(const absl::Status& status);
ClientCall::Outcome FromGrpcStatus(const grpc::Status& status);

// As PEM. Empty if the other end showed none, or `context` is null.
std::string PeerCertificate(const grpc::AuthContext* context);

// For a channel argument.
int ToMilliseconds(absl::Duration duration);

}  // namespace muster::internal
