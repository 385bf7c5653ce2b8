#include "muster/service/internal/session.h"

#include <algorithm>
#include <utility>

#include "muster/base/support/overloaded.h"
#include "muster/base/support/ownership.h"
#include "muster/base/support/system/memory_limit.h"
#include "muster/executors/support/backlog.h"
#include "muster/executors/support/invocation_key.h"
#include "muster/service/internal/outline.h"
#include "muster/service/internal/waiter.h"

namespace muster::internal {
namespace {

// No two sessions choose the same reference, so one that strays into another is unknown there.
Ref NextWorkerRef() {
  static std::atomic<Ref> next = kFirstWorkerRef;
  return next++;
}

// The executor may be a user's own, and throw.
template <typename Result>
Result Catching(absl::FunctionRef<Result()> call) try {
  return call();
} catch (...) {
  return StatusFromCurrentException();
}

Handle Forward(Executor& executor, Creation& creation, std::vector<Handle>& inputs) {
  return std::visit(
      Overloaded{[&](Value& value) { return executor.CreateValue(std::move(value)); },
                 [&](CallOptions& options) {
                   const ScopedCallOrigin origin(creation.origin);
                   std::optional<Handle> argument;
                   if (inputs.size() > 1) argument = std::move(inputs[1]);
                   return executor.CreateCall(std::move(inputs[0]), std::move(argument), options);
                 },
                 [&](Names& names) { return executor.CreateTuple(std::move(inputs), names); },
                 [&](Selector& selector) {
                   return executor.CreateSelection(std::move(inputs[0]), std::move(selector));
                 }},
      creation.what);
}

// The value is in memory already. A small one is let in even past the limit, as a small call is.
bool MayKeep(size_t bytes) {
  constexpr size_t kSmall = 64 << 10;
  return bytes < kSmall || MemoryInUseBytes() <= MemoryLimitBytes() || HasMemoryFor(bytes);
}

std::shared_ptr<Executor> WithBoundedBacklog(std::shared_ptr<Executor> executor,
                                             size_t max_values) {
  // One call can expand to several steps, so the bound is a multiple of that on values. Its floor
  // leaves room for one large computation under a low limit.
  const auto most =
      static_cast<int64_t>(4 * std::clamp(max_values, size_t{1} << 14, size_t{1} << 40));
  return BoundBacklog(
      std::move(executor), most,
      ResourceExhausted(
          "a session may hold at most ", most,
          " steps that are yet to be computed; compute or dispose of some (max-session-values)"));
}

absl::Status UnknownRef(Ref ref) {
  return NotFound("the reference ", ref, " is unknown in this session, or was disposed of");
}

}  // namespace

// A request that has yet to reach the executor.
struct Session::Request {
  Slots inputs;
  size_t filled_inputs = 0;
  absl::AnyInvocable<void(Handles)> use;
};

// A value of the session. It has no handle until the request that makes it has run.
struct Session::Slot {
  Outline outline;
  Digest digest;  // Stands for the value in the key of a call that takes it.
  std::optional<absl::StatusOr<Handle>> handle;
  std::vector<std::unique_ptr<Request>> waiting;
  size_t bytes = 0;
};

Session::Session(Cardinalities cardinalities, Options options)
    : cardinalities_(std::move(cardinalities)),
      options_(std::move(options)),
      opened_(std::make_shared<Slot>()) {}

void Session::Open(std::shared_ptr<ExecutorFactory> factory,
                   absl::AnyInvocable<void(absl::Status)> done) {
  queue_->Post([this, keep = shared_from_this(), factory = std::move(factory),
                done = std::move(done)]() mutable {
    const auto made = Catching<absl::StatusOr<std::shared_ptr<Executor>>>(
        [&] { return factory->Create(cardinalities_); });
    if (made.ok() && *made) executor_ = WithBoundedBacklog(*made, options_.max_values);
    absl::Status status = made.status();
    if (!executor_) status.Update(absl::InternalError("the factory gave no executor"));
    Fill(*opened_, status.ok() ? absl::StatusOr<Handle>(Handle()) : status);
    done(status);
  });
}

absl::Status Session::CheckRoom(Ref ref, size_t bytes) const {
  MUSTER_RETURN_IF_ERROR(closed_.token().status());
  if (values_.contains(ref)) return InvalidArgument("the reference ", ref, " is already in use");
  if (ref >= kFirstWorkerRef) return InvalidArgument("the reference ", ref, " is not below 2^63");
  if (bytes > options_.max_bytes - value_bytes_) {
    return ResourceExhausted("a session may hold at most ", options_.max_bytes,
                             " bytes of values (max-session-bytes)");
  }
  if (values_.size() < options_.max_values && queued_requests_ < options_.max_values)
    return absl::OkStatus();
  return ResourceExhausted("a session may hold at most ", options_.max_values,
                           " values (max-session-values)");
}

absl::StatusOr<Session::Slots> Session::Find(std::span<const Ref> refs) const {
  MUSTER_RETURN_IF_ERROR(closed_.token().status());
  Slots slots;
  for (const Ref ref : refs) {
    const auto found = values_.find(ref);
    if (found == values_.end()) return UnknownRef(ref);
    slots.push_back(found->second);
  }
  return slots;
}

absl::StatusOr<Ref> Session::Create(Ref ref, Creation creation) {
  std::unique_lock lock(mutex_);
  MUSTER_ASSIGN_OR_RETURN(Slots inputs, Find(creation.inputs));
  lock.unlock();
  const auto slot = std::make_shared<Slot>();
  if (options_.check_types) {
    std::vector<Outline> outlines;
    for (const auto& input : inputs) outlines.push_back(input->outline);
    MUSTER_ASSIGN_OR_RETURN(slot->outline, Infer(creation, outlines));
  }
  if (const auto* const value = std::get_if<Value>(&creation.what)) {
    slot->bytes = value->MemorySize();
    if (!MayKeep(slot->bytes)) return MemoryLimitError();
  }
  slot->digest = Identify(creation, inputs);
  lock.lock();
  MUSTER_RETURN_IF_ERROR(CheckRoom(ref, slot->bytes));
  value_bytes_ += slot->bytes;
  if (ref == 0) ref = NextWorkerRef();
  values_.emplace(ref, slot);
  lock.unlock();

  Schedule(std::move(inputs), [this, slot,
                               creation = std::move(creation)](Handles handles) mutable {
    if (!handles.ok()) return Fill(*slot, handles.status());
    Fill(*slot,
         Catching<absl::StatusOr<Handle>>([&] { return Forward(*executor_, creation, *handles); }));
  });
  return ref;
}

Digest Session::Identify(Creation& creation, const Slots& inputs) {
  if (const auto* const value = std::get_if<Value>(&creation.what)) {
    // A pool's passes bring their own keys, so hashing each model that it broadcasts would be
    // wasted. Should another call of that session take such a value, its draws never repeat.
    if (BringsOwnKeys(*value)) serves_passes_ = true;
    if (!serves_passes_) return DigestOfArgument(*value);
    const RandomKey unique = RandomKey::Fresh();
    return Digest{unique.high, unique.low};
  }
  Digester digester(HashFunction::kXxh3);
  if (auto* const call = std::get_if<CallOptions>(&creation.what)) {
    if (!call->key) call->key = NextKey(inputs);
    if (inputs.size() > 1) digester.AddDigest(inputs[1]->digest);
    return digester.AddNumber(call->key->repeatable).Finish();
  }
  if (const auto* const selector = std::get_if<Selector>(&creation.what)) {
    std::visit([&](const auto& which) { digester.AddText(Concat(which)); }, *selector);
    return digester.AddDigest(inputs[0]->digest).Finish();
  }
  std::vector<Digest> elements;
  for (const auto& input : inputs) elements.push_back(input->digest);
  return DigestOfTuple(elements);
}

RandomKey Session::NextKey(const Slots& inputs) {
  // Ops with a seed of their own follow the session's count and not the worker's, so that a program
  // repeats their draws whatever the worker has done before.
  const RandomKey unseeded = RandomKey::Fresh(invocations_++);
  RandomKey key = options_.next_key().value_or(unseeded);
  key.repeatable = unseeded.repeatable;
  return inputs.size() > 1 ? key.WithArguments(inputs[1]->digest) : key;
}

absl::Status Session::CreateFailure(Ref ref, absl::Status failure) {
  const std::lock_guard lock(mutex_);
  MUSTER_RETURN_IF_ERROR(CheckRoom(ref));
  values_.emplace(ref, std::make_shared<Slot>(Slot{.handle = std::move(failure)}));
  return absl::OkStatus();
}

Pending<Value> Session::Compute(Ref ref, const CancelToken& cancel) {
  std::unique_lock lock(mutex_);
  MUSTER_ASSIGN_OR_RETURN(Slots inputs, Find({&ref, 1}));
  lock.unlock();
  if (queued_requests_ >= options_.max_values) {
    return ResourceExhausted("a session may have at most ", options_.max_values,
                             " requests waiting (max-session-values)");
  }

  const CancelSource stop(cancel);
  CancelRegistration on_close =
      closed_.token().OnCancel([stop, closed = closed_.token()] { stop.Cancel(closed.status()); });
  const auto waiter = std::make_shared<Waiter>();
  Pending<Value> result = waiter->pending();
  waiter->Watch(stop.token());
  Schedule(std::move(inputs),
           [this, waiter, stop, on_close = std::move(on_close)](Handles handles) mutable {
             if (!handles.ok()) return waiter->Set(handles.status());
             if (stop.token().cancelled()) return waiter->Set(stop.token().status());
             Catching<Pending<Value>>([&] {
               return executor_->Compute(std::move((*handles)[0]), stop.token());
             }).OnReady([waiter, on_close = std::move(on_close)](absl::StatusOr<Value> value) {
               waiter->Set(std::move(value));
             });
           });
  return result;
}

void Session::Schedule(Slots inputs, absl::AnyInvocable<void(Handles)> use) {
  ++queued_requests_;
  inputs.push_back(opened_);  // Every request also waits for the executor to exist.
  Post(std::make_unique<Request>(Request{.inputs = std::move(inputs), .use = std::move(use)}));
}

void Session::Post(std::unique_ptr<Request> request) {
  queue_->Post([self = shared_from_this(), request = std::move(request)]() mutable {
    self->Run(std::move(request));
  });
}

void Session::Run(std::unique_ptr<Request> request) {
  std::unique_lock lock(mutex_);
  for (; request->filled_inputs < request->inputs.size(); ++request->filled_inputs) {
    Slot& input = *request->inputs[request->filled_inputs];
    if (!input.handle) return input.waiting.push_back(std::move(request));
  }
  Handles handles = TakeHandles(request->inputs);
  lock.unlock();
  request->inputs.clear();
  --queued_requests_;
  request->use(std::move(handles));
}

Session::Handles Session::TakeHandles(Slots& inputs) const {
  MUSTER_RETURN_IF_ERROR(closed_.token().status());
  for (const auto& input : inputs) MUSTER_RETURN_IF_ERROR(input->handle->status());
  std::vector<Handle> handles;
  for (const auto& input : std::span(inputs).first(inputs.size() - 1)) {
    // The last use of a value that was disposed of lets the executor reuse its memory.
    Handle& handle = **input->handle;
    handles.push_back(IsSoleOwner(input) ? std::move(handle) : handle);
  }
  return handles;
}

void Session::Fill(Slot& slot, absl::StatusOr<Handle> handle) {
  std::unique_lock lock(mutex_);
  slot.handle = std::move(handle);
  std::vector<std::unique_ptr<Request>> waiting = std::move(slot.waiting);
  lock.unlock();
  for (std::unique_ptr<Request>& request : waiting) Post(std::move(request));
}

absl::Status Session::Dispose(std::span<const Ref> refs) {
  Slots filled;
  std::unique_lock lock(mutex_);
  absl::Status status = closed_.token().status();
  for (const Ref ref : refs) {
    auto entry = values_.extract(ref);
    if (!entry) {
      status.Update(UnknownRef(ref));
      continue;
    }
    value_bytes_ -= entry.mapped()->bytes;
    if (entry.mapped()->handle) filled.push_back(std::move(entry.mapped()));
  }
  lock.unlock();
  // Destroying a handle runs the executor's code too, so that is left to the queue.
  if (!filled.empty()) queue_->Post([filled = std::move(filled)] {});
  return status;
}

void Session::Close(absl::Status reason) {
  closed_.Cancel(std::move(reason));
  std::unique_lock lock(mutex_);
  auto values = std::exchange(values_, {});
  value_bytes_ = 0;
  lock.unlock();
  queue_->Post([self = shared_from_this(), values = std::move(values)] {});
}

size_t Session::references() const {
  const std::lock_guard lock(mutex_);
  return values_.size();
}

size_t Session::value_bytes() const {
  const std::lock_guard lock(mutex_);
  return value_bytes_;
}

int64_t Session::num_clients() const {
  const auto found = cardinalities_.find(Placement::kClients);
  return found == cardinalities_.end() ? 0 : found->second;
}

Session::Peer Session::Learn(const Peer& evidence) {
  const std::lock_guard lock(mutex_);
  if (evidence.tensors) peer_.tensors = evidence.tensors;
  if (evidence.sequences) peer_.sequences = evidence.sequences;
  return peer_;
}

}  // namespace muster::internal
