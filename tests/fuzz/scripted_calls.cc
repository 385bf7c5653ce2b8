#include "tests/fuzz/scripted_calls.h"

#include <condition_variable>
#include <deque>
#include <mutex>

#include "absl/strings/str_replace.h"
#include "muster/serialization/support/codec.h"
#include "tests/fuzz/targets.h"

namespace muster::testing {
namespace {

using internal::Service;
using internal::Writer;

constexpr uint8_t kSameCall = 0x80;
constexpr uint8_t kAfterReply = 0xFF;

struct Request {
  std::string bytes;
  bool after_reply = false;
};

class ScriptedCall final : public internal::ServerCall {
 public:
  explicit ScriptedCall(std::deque<Request> requests) : requests_(std::move(requests)) {}

  void Read(absl::AnyInvocable<void(std::optional<internal::Received>)> done) override {
    const std::lock_guard lock(mutex_);
    reader_ = std::move(done);
    changed_.notify_all();
  }

  void Send(std::vector<internal::Rope> messages, std::optional<absl::Status> end) override {
    const std::lock_guard lock(mutex_);
    for (const internal::Rope& message : messages) replies_.push_back(internal::Flatten(message));
    replied_ |= !messages.empty();
    if (!end_) end_ = std::move(end);
    changed_.notify_all();
  }

  size_t backlog() const override { return 0; }
  std::string peer_certificate() const override { return ""; }
  void Abort() override { End(absl::CancelledError("the server aborted the call")); }
  const CancelToken& over() const override { return over_.token(); }

  // Hands over the requests as they are asked for, until the call ends or time runs out.
  PlayedCall Play(const std::string& method, absl::Duration patience) {
    const auto deadline = std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(patience);
    std::unique_lock lock(mutex_);
    const auto due = [&] {
      return reader_ && (requests_.empty() || !requests_.front().after_reply || replied_);
    };
    while (changed_.wait_until(lock, deadline, [&] { return end_ || due(); }) && !end_) {
      Deliver(TakeRequest(), lock);
    }
    PlayedCall played{method, end_.value_or(absl::DeadlineExceededError("the call went on")),
                      replies_};
    lock.unlock();
    over_.Cancel();
    lock.lock();
    while (reader_) Deliver(std::nullopt, lock);
    return played;
  }

 private:
  // The reader may end the call, even as it is destroyed.
  void Deliver(std::optional<internal::Received> request, std::unique_lock<std::mutex>& lock) {
    auto reader = std::exchange(reader_, nullptr);
    lock.unlock();
    std::exchange(reader, nullptr)(std::move(request));
    lock.lock();
  }

  // In two pieces, as a network may deliver it.
  std::optional<internal::Received> TakeRequest() {
    if (requests_.empty()) return std::nullopt;
    const auto bytes = std::make_shared<const std::string>(std::move(requests_.front().bytes));
    requests_.pop_front();
    replied_ = false;
    const std::string_view all = *bytes;
    return internal::Received{
        {all.substr(0, all.size() / 2), all.substr(all.size() / 2)}, all.size(), bytes};
  }

  std::deque<Request> requests_;
  CancelSource over_;
  std::mutex mutex_;
  std::condition_variable changed_;
  absl::AnyInvocable<void(std::optional<internal::Received>)> reader_;
  std::vector<std::string> replies_;
  bool replied_ = false;  // Since the last request.
  std::optional<absl::Status> end_;
};

// An id is the first field of its reply, or of the message in that field.
class GivenIds {
 public:
  void Learn(std::string_view reply) {
    for (int depth = 0; depth < 2 && reply.size() > 2 && reply[0] == '\n'; ++depth) {
      const auto size = static_cast<size_t>(reply[1]);
      reply = reply.substr(2, size);
      if (size == SessionId(0).size()) swaps_.emplace_back(SessionId(sessions_++), reply);
      if (size == ValueId(0).size()) swaps_.emplace_back(ValueId(values_++), reply);
    }
  }
  std::string PutInto(std::string_view message) const {
    return absl::StrReplaceAll(ToAbsl(message), swaps_);
  }

 private:
  std::vector<std::pair<std::string, std::string>> swaps_;
  size_t sessions_ = 0;
  size_t values_ = 0;
};

std::string Framed(uint8_t method, std::string_view message) {
  return Concat(static_cast<char>(method), static_cast<char>(message.size() & 0xFF),
                static_cast<char>(message.size() >> 8), message);
}

}  // namespace

Switchboard::Switchboard(const std::vector<Service>& services) {
  for (const Service& service : services) {
    for (const Service::Method& method : service.methods) {
      methods_.push_back({Concat(service.name, "/", method.name), method.serve});
    }
  }
}

std::string Switchboard::Call(std::string_view name, std::string_view message) const {
  const auto found = std::ranges::find_if(
      methods_, [&](const Service::Method& method) { return method.name.ends_with(name); });
  Expect(found != methods_.end(), Concat("there is a method ", name));
  return Framed(found - methods_.begin(), message);
}

std::vector<PlayedCall> Switchboard::Play(std::string_view script, absl::Duration patience) const {
  std::vector<PlayedCall> played;
  GivenIds ids;
  const auto byte = [&](size_t at) { return static_cast<uint8_t>(script[at]); };
  while (script.size() >= 3) {
    const Service::Method& method = methods_[byte(0) % methods_.size()];
    std::deque<Request> requests;
    do {
      const std::string_view message = script.substr(3, byte(1) | (byte(2) << 8));
      requests.push_back({ids.PutInto(message), !requests.empty() && byte(0) == kAfterReply});
      script.remove_prefix(3 + message.size());
    } while (script.size() >= 3 && (byte(0) & kSameCall) != 0);
    const auto call = std::make_shared<ScriptedCall>(std::move(requests));
    method.serve(call);
    const PlayedCall& last = played.emplace_back(call->Play(method.name, patience));
    if (last.status.ok() && !last.replies.empty()) ids.Learn(last.replies.front());
  }
  return played;
}

std::string InSameCall(std::string_view message) { return Framed(kSameCall, message); }
std::string AfterReply(std::string_view message) { return Framed(kAfterReply, message); }

std::string SessionId(size_t n) { return Concat(std::string(31, 'S'), n); }
std::string ValueId(size_t n) { return Concat(std::string(18, 'V'), n); }

std::string Bytes(int field, std::string_view bytes) {
  return internal::EncodeFlat([&](Writer& out) { out.Text(field, bytes); }).value();
}

std::string Number(int field, uint64_t number) {
  return internal::EncodeFlat([&](Writer& out) { out.Number(field, number); }).value();
}

}  // namespace muster::testing
