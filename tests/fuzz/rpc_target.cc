// Plays calls on a server's services, with no network in between. The input is a series of
// messages, each after three bytes: its method's number, and its length. A method's number with the
// top bit set adds the message to the call before it.
//
// The server chooses the ids of sessions and of TFF's values. In a message, SessionId(n) and
// ValueId(n) stand for the nth that it gave.
#include <condition_variable>
#include <deque>
#include <mutex>

#include "absl/strings/str_replace.h"
#include "muster/builder/builder.h"
#include "muster/serialization/internal/codec.h"
#include "muster/serialization/wire.h"
#include "muster/service/internal/doors.h"
#include "muster/serving/internal/function_door.h"
#include "tests/fuzz/targets.h"

namespace muster::testing {
namespace {

using internal::Door;
using internal::Writer;

constexpr uint8_t kSameCall = 0x80;

std::string SessionId(size_t n) { return Concat(std::string(31, 'S'), n); }
std::string ValueId(size_t n) { return Concat(std::string(18, 'V'), n); }

class ScriptedCall final : public internal::ServerCall {
 public:
  explicit ScriptedCall(std::deque<std::string> requests) : requests_(std::move(requests)) {}

  void Read(absl::AnyInvocable<void(std::optional<internal::Received>)> done) override {
    const std::lock_guard lock(mutex_);
    reader_ = std::move(done);
    changed_.notify_all();
  }

  void Send(std::vector<internal::Rope> messages, std::optional<absl::Status> end) override {
    const std::lock_guard lock(mutex_);
    for (const internal::Rope& message : messages) replies_ += internal::Flatten(message);
    if (!end_) end_ = std::move(end);
    changed_.notify_all();
  }

  size_t backlog() const override { return 0; }
  const CancelToken& over() const override { return over_.token(); }

  // Hands over the requests as they are asked for, until the call ends or time runs out.
  absl::StatusOr<std::string> Play(absl::Duration patience) {
    const auto deadline = std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(patience);
    std::unique_lock lock(mutex_);
    while (changed_.wait_until(lock, deadline, [&] { return end_ || reader_; }) && !end_) {
      Deliver(TakeRequest(), lock);
    }
    const absl::Status status = end_.value_or(absl::DeadlineExceededError("the call went on"));
    const std::string replies = replies_;
    lock.unlock();
    over_.Cancel();
    lock.lock();
    while (reader_) Deliver(std::nullopt, lock);
    MUSTER_RETURN_IF_ERROR(status);
    return replies;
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
    const auto bytes = std::make_shared<const std::string>(std::move(requests_.front()));
    requests_.pop_front();
    const std::string_view all = *bytes;
    return internal::Received{
        {all.substr(0, all.size() / 2), all.substr(all.size() / 2)}, all.size(), bytes};
  }

  std::deque<std::string> requests_;
  CancelSource over_;
  std::mutex mutex_;
  std::condition_variable changed_;
  absl::AnyInvocable<void(std::optional<internal::Received>)> reader_;
  std::string replies_;
  std::optional<absl::Status> end_;
};

// "twice", which takes batches of two.
serving::internal::FunctionTable ServedFunctions() {
  namespace inner = serving::internal;
  const auto runtime = std::make_shared<inner::Runtime>(ServerOptions());
  const serving::Signature signature = serving::Signature::Parse("(x=int32[2])").value();
  const auto twice = [](const Expr& x) { return 2 * x; };
  return {{"twice", std::make_shared<inner::ServedFunction>(
                        "twice", inner::ImplementGraph(runtime, signature, twice, {}).value(),
                        serving::BindOptions(), runtime)}};
}

// A server of its own for each input.
struct Services {
  Services() {
    for (const Door& door : {internal::MakeExecutorDoor(sessions), internal::MakeTffDoor(sessions),
                             internal::MakeHealthDoor({}), function_door->Methods()}) {
      for (const Door::Method& method : door.methods)
        methods.push_back({Concat(door.service, "/", method.name), method.serve});
    }
  }
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;
  ~Services() {
    sessions->CloseAll();
    function_door->Close();
    for (const auto& [name, function] : functions) function->Retire();
  }

  std::shared_ptr<internal::SessionTable> sessions = std::make_shared<internal::SessionTable>(
      MakeLocalExecutorFactory().value(), ServerOptions{.max_value_bytes = 1 << 20});
  serving::internal::FunctionTable functions = ServedFunctions();
  std::shared_ptr<serving::internal::FunctionDoor> function_door =
      std::make_shared<serving::internal::FunctionDoor>(functions, 1 << 20);
  std::vector<Door::Method> methods;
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

absl::Status PlayCalls(std::string_view input, absl::Duration patience) {
  const Services services;
  GivenIds ids;
  absl::Status first_failure;
  const auto byte = [&](size_t at) { return static_cast<uint8_t>(input[at]); };
  while (input.size() >= 3) {
    const Door::Method& method = services.methods[byte(0) % services.methods.size()];
    std::deque<std::string> requests;
    do {
      const std::string_view message = input.substr(3, byte(1) | (byte(2) << 8));
      requests.push_back(ids.PutInto(message));
      input.remove_prefix(3 + message.size());
    } while (input.size() >= 3 && (byte(0) & kSameCall) != 0);
    const auto call = std::make_shared<ScriptedCall>(std::move(requests));
    method.serve(call);
    const absl::StatusOr<std::string> replies = call->Play(patience);
    if (replies.ok()) ids.Learn(*replies);
    first_failure.Update(Annotate(replies.status(), method.name));
  }
  return first_failure;
}

// Fields of messages, by the numbers in muster/proto.
std::string Bytes(int field, std::string_view bytes) {
  return internal::EncodeFlat([&](Writer& out) { out.Text(field, bytes); }).value();
}
std::string Number(int field, uint64_t number) {
  return internal::EncodeFlat([&](Writer& out) { out.Number(field, number); }).value();
}

std::string Framed(uint8_t method, const std::string& message) {
  return Concat(static_cast<char>(method), static_cast<char>(message.size() & 0xFF),
                static_cast<char>(message.size() >> 8), message);
}

}  // namespace

std::vector<std::string> RpcSeeds() {
  const Services services;
  const auto call = [&](std::string_view name, const std::string& message) {
    const auto found = std::ranges::find_if(
        services.methods, [&](const Door::Method& method) { return method.name.ends_with(name); });
    Expect(found != services.methods.end(), Concat("there is a method ", name));
    return Framed(found - services.methods.begin(), message);
  };
  const auto sum_of_squares = [](const Expr& x) {
    return FederatedSum(FederatedMap(x, [](const Expr& own) { return own * own; }));
  };
  const std::string function =
      SerializeValue(Build("{int32}@CLIENTS", sum_of_squares).value()).value();
  const std::string argument = SerializeValue(Value::AtClients({3, 4})).value();
  const std::string two_clients = Bytes(1, Bytes(1, Bytes(1, "clients")) + Number(2, 2));

  const std::string session = Bytes(1, SessionId(0));
  const std::vector<std::pair<std::string, std::string>> steps = {
      {"CreateValue", Number(2, 1) + Bytes(3, function)},
      {"CreateValue", Number(2, 2) + Bytes(3, argument)},
      {"CreateCall", Number(2, 3) + Number(3, 1) + Number(4, 2)},
      {"CreateTuple", Number(2, 4) + Bytes(3, Bytes(1, "a") + Number(2, 3))},
      {"CreateSelection", Number(2, 5) + Number(3, 4) + Bytes(5, "a")},
      {"Compute", Number(2, 5)},
      {"Dispose", Number(2, 4)}};
  std::string unary = call("Service/OpenSession", two_clients);
  std::string stream = call("Service/Execute", Bytes(2, two_clients));
  for (size_t i = 0; i < steps.size(); ++i) {
    unary += call("Service/" + steps[i].first, session + steps[i].second);
    stream += Framed(kSameCall, Bytes(3, Bytes(std::max<int>(i, 1), steps[i].second)));
  }
  unary += call("Service/CreateValueInChunks",
                session + Number(2, 6) +
                    Bytes(4, Number(1, argument.size()) + Bytes(2, argument.substr(0, 9)))) +
           Framed(kSameCall, Number(2, 6) + Bytes(4, Bytes(2, argument.substr(9)))) +
           call("Service/ComputeInChunks", session + Number(2, 6)) +
           call("Service/RenewSession", session) + call("Service/CloseSession", session) +
           call("Health/Check", "");

  const auto value = [](int field, size_t n) { return Bytes(field, Bytes(1, ValueId(n))); };
  const std::string tff = call("Group/GetExecutor", two_clients) +
                          call("Group/CreateValue", Bytes(1, function) + Bytes(2, session)) +
                          call("Group/CreateValue", Bytes(1, argument) + Bytes(2, session)) +
                          call("Group/CreateCall", value(1, 0) + value(2, 1) + Bytes(3, session)) +
                          call("Group/CreateStruct", Bytes(1, value(2, 2)) + Bytes(3, session)) +
                          call("Group/CreateSelection", value(1, 3) + Bytes(4, session)) +
                          call("Group/Compute", value(1, 4) + Bytes(2, session)) +
                          call("Group/Dispose", value(1, 3) + Bytes(2, session)) +
                          call("Group/DisposeExecutor", Bytes(1, session));

  const std::string twice = Bytes(2, "twice") + Bytes(3, SerializeValue(7).value());
  const std::string batch = Bytes(2, Number(1, 1) + twice) + Bytes(2, Number(1, 2) + twice);
  const std::string served = call("/ListFunctions", "") + call("/Stream", Number(1, 1) + batch);
  return {unary, stream, tff, served};
}

FuzzTarget RpcTarget() { return {"rpc", PlayCalls}; }

}  // namespace muster::testing
