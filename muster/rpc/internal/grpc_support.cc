#include "muster/rpc/internal/grpc_support.h"

#include <grpc/grpc_security_constants.h>

#include <algorithm>
#include <iterator>
#include <limits>
#include <utility>

#include "absl/base/config.h"
#include "muster/base/scheduler.h"
#include "muster/base/support/escape.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/rpc/support/failure.h"
#include "muster/serialization/support/codec.h"

#ifdef ABSL_HAVE_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace muster::internal {
namespace {

// gRPC orders what it carries between threads by means that ThreadSanitizer cannot see.
void* HandToGrpc(void* object) {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  __tsan_release(object);
#endif
  return object;
}

template <typename T>
std::unique_ptr<T> TakeFromGrpc(void* object) {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  __tsan_acquire(object);
#endif
  return std::unique_ptr<T>(static_cast<T*>(object));
}

// gRPC drops a status whose metadata outgrows 8 KiB, and sends some bytes as three.
std::string FitMessage(std::string_view message) {
  constexpr size_t kMostSent = 4000;
  size_t kept = 0;
  for (size_t sent = 0; kept < message.size() && sent < kMostSent; ++kept) {
    sent += message[kept] < ' ' || message[kept] > '~' || message[kept] == '%' ? 3 : 1;
  }
  return EscapeForOneLine(message.substr(0, kept)).substr(0, kMostSent);
}

}  // namespace

int Poller::ThreadCount() { return std::clamp(Scheduler::UsableCores() / 4, 1, 4); }

void Poller::StartThreads() {
  for (int i = ThreadCount(); i > 0; --i) threads_.push_back(StartThread([this] { Drain(); }));
}

Poller::Event Poller::Next(Patience patience) {
  const gpr_timespec deadline = patience == Patience::kNone ? gpr_inf_past(GPR_CLOCK_MONOTONIC)
                                                            : gpr_inf_future(GPR_CLOCK_MONOTONIC);
  void* tag = nullptr;
  bool ok = false;
  if (queue_->AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) return {};
  return {TakeFromGrpc<Done>(tag), ok};
}

void Poller::Drain() {
  while (Event event = Next(Patience::kEndless)) event.Handle();
}

void Poller::Start(absl::FunctionRef<void(void* tag)> operation, Done done) {
  {
    const std::shared_lock lock(mutex_);
    if (!stopped_) return operation(HandToGrpc(new Done(std::move(done))));
  }
  done(false);
}

void Poller::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  queue_->Shutdown();
  if (threads_.empty()) Drain();
  for (std::thread& thread : threads_) thread.join();
}

std::optional<Outbox::Item> Outbox::Add(std::vector<Rope> messages,
                                        std::optional<absl::Status> end) {
  const std::lock_guard lock(mutex_);
  if (closed_) return std::nullopt;
  std::ranges::move(messages, std::back_inserter(messages_));
  closed_ = end.has_value();
  end_ = std::move(end);
  return writing_ ? std::nullopt : TakeNext();
}

std::optional<Outbox::Item> Outbox::Written(bool ok) {
  std::deque<Rope> dropped;
  const std::lock_guard lock(mutex_);
  if (ok) return TakeNext();
  closed_ = true;
  dropped.swap(messages_);
  return std::nullopt;
}

std::optional<Outbox::Item> Outbox::TakeNext() {
  Item item;
  if (!messages_.empty()) item.message = TakeMessage();
  if (messages_.empty()) item.end = std::exchange(end_, std::nullopt);
  writing_ = item.message || item.end;
  return writing_ ? std::optional(std::move(item)) : std::nullopt;
}

Rope Outbox::TakeMessage() {
  constexpr size_t kMostJoined = 256 << 10;
  size_t count = 0;
  for (size_t bytes = 0; joins_ && count < messages_.size(); ++count) {
    bytes += SizeOf(messages_[count]);
    if (bytes > kMostJoined) break;
  }
  Rope message = std::move(messages_.front());
  messages_.pop_front();
  if (count < 2) return message;
  for (; count > 1; --count, messages_.pop_front()) {
    std::ranges::move(messages_.front(), std::back_inserter(message));
  }
  const auto joined = std::make_shared<const std::string>(Flatten(message));
  return {{*joined, joined}};
}

void Outbox::JoinMessages() {
  const std::lock_guard lock(mutex_);
  joins_ = true;
}

size_t Outbox::size() const {
  const std::lock_guard lock(mutex_);
  return messages_.size();
}

grpc::ByteBuffer ToByteBuffer(const Rope& message) {
  using Owner = std::shared_ptr<const void>;
  constexpr size_t kMostCopied = 512;
  std::vector<grpc::Slice> slices;
  for (const auto& [bytes, owner] : message) {
    if (bytes.size() <= kMostCopied) {
      slices.emplace_back(bytes.data(), bytes.size());
    } else {
      slices.emplace_back(
          const_cast<char*>(bytes.data()), bytes.size(),
          [](void* kept) { TakeFromGrpc<Owner>(kept); }, HandToGrpc(new Owner(owner)));
    }
  }
  if (slices.empty()) slices.emplace_back();
  return {slices.data(), slices.size()};
}

void Deliver(grpc::ByteBuffer& buffer, absl::AnyInvocable<void(Received)> take) {
  // A chunk is copied out while it is still in this core's cache.
  constexpr size_t kMostOnNetworkThread = 1 << 20;
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  // It fails only for a buffer that holds nothing.
  if (!buffer.Dump(slices.get()).ok()) slices->clear();
  buffer.Clear();
  Received message{.owner = slices};
  for (const grpc::Slice& slice : *slices) {
    message.pieces.emplace_back(reinterpret_cast<const char*>(slice.begin()), slice.size());
    message.size += slice.size();
  }
  if (message.size <= kMostOnNetworkThread) return take(std::move(message));
  Scheduler::Default()->PostBlocking(
      [take = std::move(take), message = std::move(message)]() mutable {
        take(std::move(message));
      });
}

grpc::Status ToGrpcStatus(const absl::Status& status) {
  constexpr size_t kMostDetails = 2000;
  if (status.ok()) return grpc::Status::OK;
  const auto encode = [](const absl::Status& bare) {
    return EncodeFlat([&](Writer& out) { WriteFailure(out, bare); }).value_or("");
  };
  absl::Status bare(status.code(), "");
  std::string details = encode(bare);
  status.ForEachPayload(
      [&](absl::string_view url, const absl::Cord& payload) { bare.SetPayload(url, payload); });
  if (std::string all = encode(bare); all.size() <= kMostDetails) details = std::move(all);
  return {static_cast<grpc::StatusCode>(status.code()), FitMessage(FromAbsl(status.message())),
          details};
}

ClientCall::Outcome FromGrpcStatus(const grpc::Status& status) {
  ClientCall::Outcome outcome{
      absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message())};
  const std::string details = status.error_details();
  Reader in(details);
  const absl::Status bare = ReadFailure(in);
  outcome.from_muster = status.ok() || (!details.empty() && in.ok());
  bare.ForEachPayload([&](absl::string_view url, const absl::Cord& payload) {
    outcome.status.SetPayload(url, payload);
  });
  return outcome;
}

std::string PeerCertificate(const grpc::AuthContext* context) {
  if (context == nullptr) return "";
  const std::vector<grpc::string_ref> found =
      context->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
  return found.empty() ? "" : std::string(found[0].data(), found[0].size());
}

int ToMilliseconds(absl::Duration duration) {
  return static_cast<int>(
      std::clamp<int64_t>(absl::ToInt64Milliseconds(duration), 1, std::numeric_limits<int>::max()));
}

}  // namespace muster::internal
