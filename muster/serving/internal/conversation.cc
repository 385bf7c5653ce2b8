#include "muster/serving/internal/conversation.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace muster::serving::internal {
namespace {

using ::muster::internal::Decode;
using ::muster::internal::Received;

// With this many messages that its client has not taken, a stream is not read for a while.
constexpr size_t kMostUnsent = 1024;
constexpr absl::Duration kPause = absl::Milliseconds(5);

absl::Status Cancelled() { return absl::CancelledError("the call was cancelled"); }

}  // namespace

Conversation::Conversation(std::shared_ptr<const Offer> offer,
                           std::shared_ptr<::muster::internal::ServerCall> rpc, Kind kind)
    : offer_(std::move(offer)),
      rpc_(std::move(rpc)),
      kind_(kind),
      mailbox_(std::make_shared<Mailbox>(
          [rpc = rpc_](std::vector<Rope> messages, std::optional<absl::Status> end) {
            rpc->Send(std::move(messages), std::move(end));
          })),
      assembler_({.max_bytes = offer_->max_value_bytes}) {
  if (kind_ == Kind::kStream) rpc_->JoinMessages();
}

void Conversation::Begin(OnOver on_over) {
  on_over_ =
      rpc_->over().OnCancel([weak = weak_from_this(), on_over = std::move(on_over)]() mutable {
        const std::shared_ptr<Conversation> self = weak.lock();
        if (!self) return;
        self->End(self->rpc_->over().status());
        on_over(self);
      });
  ReadNext();
}

void Conversation::ReadNext() {
  {
    const std::lock_guard lock(mutex_);
    if (ended_) return;
    if (rpc_->backlog() >= kMostUnsent) {
      pause_ = {kPause, [weak = weak_from_this()] {
                  if (const std::shared_ptr<Conversation> self = weak.lock()) self->ReadNext();
                }};
      return;
    }
  }
  rpc_->Read([self = shared_from_this()](const std::optional<Received>& message) {
    self->TakeMessage(message);
  });
}

void Conversation::TakeMessage(const std::optional<Received>& message) {
  absl::Status status;
  {
    const Cork cork;
    if (kind_ == Kind::kStream) {
      status = message ? TakeRequests(*message) : GiveUpTransfer();
    } else {
      status = message ? TakeOneCall(*message) : InvalidArgument("the RPC ended without a call");
    }
  }
  if (!status.ok()) return End(status);
  kind_ == Kind::kStream&& message ? ReadNext() : StopReading();
}

absl::Status Conversation::TakeOneCall(const Received& message) {
  MUSTER_ASSIGN_OR_RETURN(
      Letter letter, Decode(message.pieces, [&](Reader& in) { return ReadCall(in, assembler_); }));
  if (!letter.content) return InvalidArgument("only Stream takes a call in chunks");
  return Start(std::move(letter));
}

absl::Status Conversation::TakeRequests(const Received& message) {
  MUSTER_ASSIGN_OR_RETURN(Requests requests, Decode(message.pieces, [&](Reader& in) {
                            return ReadRequests(in, assembler_);
                          }));
  if (requests.list_functions) {
    MUSTER_ASSIGN_OR_RETURN(Rope list, EncodeListResponse(Describe(offer_->functions)));
    mailbox_->Add({std::move(list)});
    mailbox_->Flush();
  }
  // Cancellations come first, so that no call here fills a batch with a row that is not wanted.
  absl::flat_hash_set<uint64_t> not_yet_taken;
  for (const auto id : requests.cancelled) {
    std::unique_lock lock(mutex_);
    const auto found = unanswered_.find(static_cast<uint64_t>(id));
    const std::shared_ptr<Call> call = found == unanswered_.end() ? nullptr : found->second.call;
    lock.unlock();
    if (call) {
      Cancel(call, Cancelled());
    } else {
      not_yet_taken.insert(id);
    }
  }
  for (Letter& letter : requests.calls) {
    if (letter.content && not_yet_taken.contains(letter.id)) letter.content = Cancelled();
    MUSTER_RETURN_IF_ERROR(TakeLetter(std::move(letter)));
  }
  return absl::OkStatus();
}

absl::Status Conversation::TakeLetter(Letter letter) {
  if (transfer_ && transfer_->id != letter.id) MUSTER_RETURN_IF_ERROR(GiveUpTransfer());
  if (!letter.content) {
    if (!transfer_) transfer_ = Transfer{letter.id};
    return absl::OkStatus();
  }
  // If it was refused at one of its chunks, more of them may follow.
  transfer_.reset();
  if (!letter.content->ok()) transfer_ = Transfer{letter.id, /*refused=*/true};
  return Start(std::move(letter));
}

absl::Status Conversation::GiveUpTransfer() {
  const std::optional<Transfer> transfer = std::exchange(transfer_, std::nullopt);
  if (!transfer || transfer->refused) return absl::OkStatus();
  return Start({transfer->id, InvalidArgument("the call's chunks stopped before its end")});
}

// A failure here ends the RPC. One of the call's own is its answer.
absl::Status Conversation::Start(Letter letter) {
  const auto call = std::make_shared<Call>(Call{letter.id, shared_from_this()});
  const auto found = offer_->functions.find(letter.function);
  if (found != offer_->functions.end()) call->function = found->second.get();
  {
    const std::lock_guard lock(mutex_);
    if (ended_) return absl::OkStatus();
    const auto [entry, is_new] = unanswered_.try_emplace(call->id, Unanswered{call});
    if (!is_new) return InvalidArgument("a call with the id ", call->id, " is not yet answered");
    if (letter.timeout != absl::InfiniteDuration()) {
      entry->second.timeout = {letter.timeout, [this, weak = std::weak_ptr(call)] {
                                 // The call keeps its caller alive.
                                 if (const std::shared_ptr<Call> late = weak.lock()) {
                                   Cancel(late, absl::DeadlineExceededError("the deadline passed"));
                                 }
                               }};
    }
  }
  if (const absl::Status refusal = Submit(call, std::move(letter)); !refusal.ok()) {
    Answer(*call, refusal);
  }
  return absl::OkStatus();
}

absl::Status Conversation::Submit(const std::shared_ptr<Call>& call, Letter letter) {
  MUSTER_ASSIGN_OR_RETURN(call->arguments, *std::move(letter.content));
  if (call->function == nullptr) {
    return UnknownFunction(letter.function, Describe(offer_->functions));
  }
  call->bytes = call->arguments.MemorySize();
  if (call->bytes > offer_->max_value_bytes) {
    return ResourceExhausted("a call's arguments may have at most ", offer_->max_value_bytes,
                             " bytes, but take ", call->bytes);
  }
  return call->function->Submit(call);
}

void Conversation::Cancel(const std::shared_ptr<Call>& call, const absl::Status& reason) {
  if (call->function != nullptr) call->function->Withdraw(*call, reason);
  Answer(*call, reason);
}

void Conversation::Answer(std::span<const std::shared_ptr<Call>> calls,
                          std::span<const absl::StatusOr<Value>> results) {
  if (calls.size() > 1 && AnswerInOneMessage(calls, results)) return;
  for (size_t i = 0; i < calls.size(); ++i) Answer(*calls[i], results[i]);
}

// Answers all or none.
bool Conversation::AnswerInOneMessage(std::span<const std::shared_ptr<Call>> calls,
                                      std::span<const absl::StatusOr<Value>> results) {
  if (!calls[0]->function->info().signature.result) return false;
  std::optional<Rope> message = EncodeSmallResults(results, [&](size_t i) { return calls[i]->id; });
  if (!message) return false;
  {
    const std::lock_guard lock(mutex_);
    if (!std::ranges::all_of(calls, [&](const auto& call) { return IsUnanswered(*call); })) {
      return false;
    }
    for (const std::shared_ptr<Call>& call : calls) unanswered_.erase(call->id);
    mailbox_->Add({*std::move(message)});
    EndIfDone();
  }
  mailbox_->Flush();
  return true;
}

bool Conversation::IsUnanswered(const Call& call) const {
  const auto found = unanswered_.find(call.id);
  return found != unanswered_.end() && found->second.call.get() == &call;
}

void Conversation::Answer(const Call& call, const absl::StatusOr<Value>& result) {
  const Value* const value =
      result.ok() && call.function->info().signature.result ? &*result : nullptr;
  std::vector<Rope> messages;
  if (kind_ == Kind::kStream) {
    messages = result.ok() ? EncodeResult(call.id, value) : EncodeFailure(call.id, result.status());
  } else {
    absl::StatusOr<Rope> whole = result.ok() ? EncodeWholeResult(call.id, value) : result.status();
    if (!whole.ok()) return End(whole.status());
    messages.push_back(*std::move(whole));
  }
  {
    const std::lock_guard lock(mutex_);
    if (!IsUnanswered(call)) return;
    unanswered_.erase(call.id);
    mailbox_->Add(std::move(messages));
    EndIfDone();
  }
  mailbox_->Flush();
}

void Conversation::StopReading() {
  {
    const std::lock_guard lock(mutex_);
    reading_ = false;
    EndIfDone();
  }
  mailbox_->Flush();
}

void Conversation::EndIfDone() {
  const bool expects_more = kind_ == Kind::kStream && reading_;
  if (ended_ || expects_more || !unanswered_.empty()) return;
  ended_ = true;
  mailbox_->AddEnd(absl::OkStatus());
}

void Conversation::End(const absl::Status& error) {
  absl::flat_hash_map<uint64_t, Unanswered> dropped;
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(ended_, true)) return;
    dropped.swap(unanswered_);
  }
  for (const auto& [id, entry] : dropped) {
    if (entry.call->function != nullptr) entry.call->function->Withdraw(*entry.call, error);
    if (kind_ == Kind::kStream) mailbox_->Add(EncodeFailure(id, error));
  }
  mailbox_->AddEnd(error);
  mailbox_->Flush();
}

}  // namespace muster::serving::internal
