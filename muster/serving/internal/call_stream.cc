#include "muster/serving/internal/call_stream.h"

#include <utility>

namespace muster::serving::internal {

using ::muster::internal::ClientCall;
using ::muster::internal::Connection;
using ::muster::internal::Received;

absl::Status CallStream::Greet() {
  const Attendance attendance = Attendance::Begin();
  std::unique_lock lock(mutex_);
  Pending<bool> greeted = greeting_.emplace().pending();
  Open();
  lock.unlock();
  return std::move(greeted).Wait().status();
}

std::vector<FunctionInfo> CallStream::functions() const {
  const std::lock_guard lock(mutex_);
  return functions_.value_or(std::vector<FunctionInfo>());
}

absl::StatusOr<Value> CallStream::Call(std::string_view function, std::vector<Value> arguments,
                                       const CancelToken& cancel) {
  absl::StatusOr<Value> result;
  ::muster::internal::StartAndWait([&](absl::AnyInvocable<void()> done) {
    Start(function, std::move(arguments), cancel, Attendance())
        .OnReady([&result, done = std::move(done)](absl::StatusOr<Value> answer) mutable {
          result = std::move(answer);
          done();
        });
  });
  return result;
}

Pending<Value> CallStream::CallAsync(std::string_view function, std::vector<Value> arguments,
                                     const CancelToken& cancel) {
  return Start(function, std::move(arguments), cancel, Attendance::Begin());
}

Pending<Value> CallStream::Start(std::string_view function, std::vector<Value> arguments,
                                 const CancelToken& cancel, Attendance attendance) {
  MUSTER_RETURN_IF_ERROR(cancel.status());
  const uint64_t id = next_id_++;
  MUSTER_ASSIGN_OR_RETURN(std::vector<Rope> messages, EncodeCall(id, function, arguments));
  Unanswered call{.attendance = std::move(attendance),
                  .on_cancel = cancel.OnCancel([weak = weak_from_this(), id, cancel] {
                    if (const auto self = weak.lock()) self->Withdraw(id, cancel.status());
                  }),
                  .function = std::string(function),
                  .arguments = std::move(arguments)};
  Pending<Value> result = call.promise.pending();

  std::unique_lock lock(mutex_);
  MUSTER_RETURN_IF_ERROR(cancel.status());  // Withdraw may have come too early to find the call.
  if (unanswered_.size() >= max_pending_calls_) {
    return ResourceExhausted("the client has ", unanswered_.size(),
                             " calls unanswered, which is its max_pending_calls");
  }
  unanswered_.emplace(id, std::move(call));
  const std::shared_ptr<Mailbox> mailbox = Post(std::move(messages));
  lock.unlock();
  mailbox->Flush();
  return result;
}

std::shared_ptr<Mailbox> CallStream::Post(std::vector<Rope> messages) {
  if (!rpc_) Open();
  mailbox_->Add(std::move(messages));
  return mailbox_;
}

// Each RPC has a connection of its own, because one that has failed refuses calls for a while.
void CallStream::Open() {
  ClientCall::Handlers handlers{
      [self = shared_from_this(), assembler = std::make_unique<Assembler>(Assembler::Options())](
          const Received& message) { self->TakeMessage(message, *assembler); },
      [self = shared_from_this()](const Outcome& outcome) { self->TakeEnd(outcome); }};
  rpc_ = ::muster::internal::MakeUnattendedConnection(options_)->Start(
      Concat(kService, "/Stream"), {EncodeGreeting()}, Connection::Requests::kMoreFollow,
      absl::InfiniteFuture(), std::move(handlers));
  rpc_->JoinMessages();
  mailbox_ = std::make_shared<Mailbox>(
      [rpc = rpc_](std::vector<Rope> messages, const std::optional<absl::Status>& /*end*/) {
        rpc->Send(std::move(messages));
      });
}

void CallStream::Withdraw(uint64_t id, const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  auto call = unanswered_.extract(id);
  if (!call) return;
  const std::shared_ptr<Mailbox> mailbox = Post({EncodeCancel(id)});
  lock.unlock();
  mailbox->Flush();
  call.mapped().promise.Set(reason);
}

void CallStream::TakeMessage(const Received& message, Assembler& assembler) {
  absl::StatusOr<Responses> responses = ::muster::internal::Decode(
      message.pieces, [&](Reader& in) { return ReadResponses(in, assembler); });
  if (!responses.ok()) {
    const std::lock_guard lock(mutex_);
    fault_.Update(responses.status());
    return rpc_->Cancel();
  }
  if (responses->functions) {
    std::unique_lock lock(mutex_);
    functions_ = std::move(responses->functions);
    std::optional<Promise<bool>> greeting = std::exchange(greeting_, std::nullopt);
    lock.unlock();
    if (greeting) greeting->Set(true);
  }
  const Cork cork;  // The calls that these results prompt go out together.
  for (Letter& result : responses->results) {
    if (!result.content) continue;
    std::unique_lock lock(mutex_);
    auto call = unanswered_.extract(result.id);
    lock.unlock();
    if (call) call.mapped().promise.Set(*std::move(result.content));
  }
}

void CallStream::TakeEnd(const Outcome& outcome) {
  // A server that says this has answered every call that it took. It may be back by now.
  const bool took_none = outcome.from_muster && outcome.status.message() == ToAbsl(kServerClosed);

  std::unique_lock lock(mutex_);
  const absl::Status error = fault_.ok() ? Explain(outcome) : std::exchange(fault_, {});
  std::optional<Promise<bool>> greeting = std::exchange(greeting_, std::nullopt);
  Calls calls = std::exchange(unanswered_, {});
  rpc_ = nullptr;
  mailbox_ = nullptr;
  std::vector<Unanswered> failed;
  for (auto& [id, call] : calls) {
    absl::StatusOr<std::vector<Rope>> messages = error;
    if (took_none && !call.resent) messages = EncodeCall(id, call.function, call.arguments);
    if (messages.ok()) {
      call.resent = true;
      unanswered_.emplace(id, std::move(call));
      Post(*std::move(messages));
    } else {
      failed.push_back(std::move(call));
    }
  }
  const std::shared_ptr<Mailbox> mailbox = mailbox_;
  lock.unlock();
  if (mailbox) mailbox->Flush();
  if (greeting) greeting->Set(error);
  for (Unanswered& call : failed) call.promise.Set(error);
}

absl::Status CallStream::Explain(const Outcome& outcome) const {
  if (outcome.from_muster && !outcome.status.ok()) return outcome.status;
  if (absl::IsUnimplemented(outcome.status)) {
    return Unimplemented("the server at ", options_.Name(),
                         " serves no functions: ", outcome.status.message());
  }
  if (absl::IsResourceExhausted(outcome.status)) return outcome.status;
  return Error(absl::StatusCode::kUnavailable,
               functions_ ? Concat(kServerClosed, " at ") : "cannot reach a server at ",
               options_.Name(), ": ", outcome.status.message());
}

void CallStream::Close() {
  std::unique_lock lock(mutex_);
  Calls calls = std::exchange(unanswered_, {});
  if (rpc_) rpc_->Cancel();
  lock.unlock();
  for (auto& [id, call] : calls) call.promise.Set(absl::CancelledError("the client was destroyed"));
}

}  // namespace muster::serving::internal
