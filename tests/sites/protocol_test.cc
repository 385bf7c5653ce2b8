// What each end does when the other sends what it should not. The test plays that other end.

#include <future>
#include <thread>

#include "muster/builder/builder.h"
#include "muster/executors/support/passes/message_fields.h"
#include "muster/sites/site/coordinator_connection.h"
#include "muster/values/support/resident.h"
#include "tests/sites/federation.h"
#include "tests/support/eventually.h"

namespace muster::testing {
namespace {

using namespace internal::site_message;
using internal::CoordinatorConnection;
using internal::Rope;
using internal::SiteMessage;

const Type kInt32 = Type::Tensor(DType::kInt32);

absl::StatusOr<std::optional<SiteMessage>> ReadFrame(const Rope& frame) {
  const std::string bytes = internal::Flatten(frame);
  return internal::FrameReader(1 << 20, nullptr).Add({{bytes}, bytes.size()});
}

Rope FrameOf(internal::FieldWriter fields) {
  const Rope value = Must(internal::Ship(std::move(fields).Finish())).messages[0];
  return Must(internal::Encode([&](internal::Writer& out) { out.Bytes(1, value); }));
}

internal::ConnectOptions DialOptions(const std::string& address) {
  return {Must(internal::Address::Parse(address)), {}, absl::Minutes(1), absl::Minutes(1)};
}

// A site that does only what the test tells it to.
class FakeSite {
 public:
  explicit FakeSite(const std::string& address, const std::string& name = "fake")
      : connection_(Must(CoordinatorConnection::Dial(DialOptions(address), {name}, 1 << 30, {}))) {}
  ~FakeSite() { connection_->Hangup(); }

  CoordinatorConnection* operator->() const { return connection_.get(); }

  void Join() const {
    using Stage = CoordinatorConnection::Stage;
    REQUIRE(Eventually([&] { return connection_->stage() == Stage::kWelcomed; }));
    Must(connection_->Offer({{kInt32, 100}}));
    REQUIRE(Eventually([&] { return connection_->stage() == Stage::kAccepted; }));
  }

  CoordinatorConnection::Task AwaitTask() const {
    std::optional<CoordinatorConnection::Task> task;
    REQUIRE(Eventually([&] { return (task = connection_->TakeTask()).has_value(); }));
    return *task;
  }

  absl::Status AwaitEnd() const {
    REQUIRE(Eventually([&] { return connection_->outcome().has_value(); }));
    return connection_->outcome()->status;
  }

 private:
  const std::shared_ptr<CoordinatorConnection> connection_;
};

Pending<Value> StartSum(const Coordinator& coordinator) {
  const Computation sum =
      Must(Build("{int32}@CLIENTS", [](const Expr& x) { return FederatedSum(x); }));
  return Context(coordinator.factory()).InvokeAsync(sum, coordinator.data(kInt32));
}

TEST_CASE("an answer holds only tensors, and an error's text is fit for a log") {
  const Value reference = Computation(Computation::Data{.uri = "file:secrets"});
  CHECK_ERROR(internal::EncodeFrames(Answer{1, reference}), kInvalidArgument, "only tensors");
  const auto answer_with = [](int64_t version, const Value& result) {
    internal::FieldWriter fields;
    for (const int64_t number : {version, int64_t{8}, int64_t{1}, int64_t{0}})
      fields.Number(number);
    fields.Part(Value::Tuple({result}));
    return ReadFrame(FrameOf(std::move(fields)));
  };
  Must(answer_with(1, 7));
  CHECK_ERROR(answer_with(1, reference), kInvalidArgument, "malformed");
  CHECK_ERROR(answer_with(2, 7), kFailedPrecondition, "version 2", "same release");

  const Answer failed{1, absl::InternalError("a\nb" + std::string(100'000, 'c'))};
  const auto read = Must(ReadFrame(Must(internal::EncodeFrames(failed))[0]));
  const std::string text(std::get<Answer>(*read).result.status().message());
  CHECK(text.starts_with("a\\x0"));
  CHECK(text.size() < 3000);
}

TEST_CASE("a few bytes that stand for a large tensor are refused before it is made") {
  using internal::Writer;
  // A tuple of 2 MiB of zeros and a faulty element, which only a reader that goes on would see.
  const Rope value = Must(internal::Encode([](Writer& out) {
    const auto zeros = [&] {
      out.Number(1, 1);
      out.Message(2, [&] { out.Message(2, [&] { out.Number(1, 1 << 19); }); });
    };
    const auto tensor = [&] {
      out.Text(1, "type.googleapis.com/tensorflow.TensorProto");
      out.Message(2, zeros);
    };
    out.Message(3, [&] {
      out.Message(1, [&] { out.Message(2, [&] { out.Message(1, tensor); }); });
      out.Message(1, [&] { out.Message(2, [&] { out.Message(1, [] {}); }); });
    });
  }));
  const auto whole = [&](Writer& out) { out.Bytes(1, value); };
  const auto in_a_chunk = [&](Writer& out) {
    out.Message(2, [&] {
      out.Number(1, internal::Flatten(value).size());
      out.Bytes(2, value);
    });
  };
  CHECK_ERROR(ReadFrame(Must(internal::Encode(whole))), kResourceExhausted, "1048576 bytes");
  CHECK_ERROR(ReadFrame(Must(internal::Encode(in_a_chunk))), kResourceExhausted, "1048576 bytes");
}

TEST_CASE("a coordinator ends the stream of a site that speaks out of turn") {
  const Federation federation({.sites = 1});
  const FakeSite site(federation.coordinator->address());
  SECTION("an answer before it has joined") { Must(site->Send(Answer{1, Value()})); }
  SECTION("a request of its own") {
    site.Join();
    Must(site->Send(Request{1, {"pass"}}));
  }
  CHECK_ERROR(site.AwaitEnd(), kInvalidArgument, "out of turn");
}

TEST_CASE("before it has joined, a site can send only little, and needs a plain name") {
  const Federation federation({.sites = 1});
  const std::string address = federation.coordinator->address();
  CHECK_ERROR(FakeSite(address, std::string(5 << 20, 'a')).AwaitEnd(), kResourceExhausted);
  CHECK_ERROR(FakeSite(address, "west\njoined").AwaitEnd(), kInvalidArgument, "letters, digits");
}

TEST_CASE("a site whose answer does not fit is left out, and a stale answer is ignored") {
  Federation federation({.sites = 3});
  federation.Join("west", 100);
  federation.Join("east", 1);
  const FakeSite site(federation.coordinator->address());
  site.Join();
  Must(federation.coordinator->WaitForSites(Patiently()));
  const Value wrong =
      GENERATE(Value(5), Value::Tuple({0.5F}), Value::Tuple({Tensor::Vector<int32_t>({1, 2})}));
  Pending<Value> sum = StartSum(*federation.coordinator);
  const int64_t id = site.AwaitTask().id;
  Must(site->Send(Answer{id - 1, Value::Tuple({1000})}));
  Must(site->Send(Answer{id, wrong}));
  const Value sum_value = Must(std::move(sum).Wait());
  CHECK(sum_value == Value::AtServer(101));
  CHECK_THAT(federation.passes.at(0).left_out.at(0).reason, Catch::Contains("does not fit"));
}

TEST_CASE("without references, each site gets only its own member, in the order of the names") {
  const Federation federation({.sites = 2});
  const FakeSite west(federation.coordinator->address(), "west");
  const FakeSite east(federation.coordinator->address(), "east");
  west.Join();
  east.Join();
  const Computation number = Must(Build("{int32}@CLIENTS", [](const Expr& x) {
    const auto append = [](const Expr& digits, const Expr& digit) { return 10 * digits + digit; };
    return FederatedAggregate(x, 0, append, append, [](const Expr& digits) { return digits; });
  }));
  const Context context(federation.coordinator->factory());
  CHECK_ERROR(context.Invoke(number, Value::AtClients({1})), kInvalidArgument, "2 sites");
  Pending<Value> folded = context.InvokeAsync(number, Value::AtClients({1, 2}));
  for (const auto& [site, member] : {std::pair(&west, 2), std::pair(&east, 1)}) {
    const CoordinatorConnection::Task task = site->AwaitTask();
    const Value given = Must(internal::ReadPassRequest(task.request)).steps.at(0).operands.at(0);
    CHECK(given == Value::Tuple({member}));
    Must((*site)->Send(Answer{task.id, Value::Tuple({given})}));
  }
  const Value folded_value = Must(std::move(folded).Wait());
  CHECK(folded_value == Value::AtServer(12));
}

TEST_CASE("members cannot be collected without every site") {
  const Federation federation({.sites = 2, .min_sites = 1, .patience = {}});
  const FakeSite west(federation.coordinator->address(), "west");
  west.Join();
  {
    const FakeSite east(federation.coordinator->address(), "east");
    east.Join();
    Must(federation.coordinator->WaitForSites(Patiently()));
  }
  const Computation doubled = Must(Build("{int32}@CLIENTS", [](const Expr& x) {
    return FederatedMap(x, [](const Expr& own) { return 2 * own; });
  }));
  Pending<Value> members = Context(federation.coordinator->factory())
                               .InvokeAsync(doubled, federation.coordinator->data(kInt32));
  Must(west->Send(Answer{west.AwaitTask().id, Value::Tuple({Value::Tuple({2})})}));
  CHECK_ERROR(std::move(members).Wait(), kUnavailable, "needs every site, and east was left out");
}

TEST_CASE("a site that waits for its owner has longer, but not for ever") {
  const Federation federation(
      {.sites = 1, .timeout = absl::Seconds(2), .approval_timeout = absl::Milliseconds(300)});
  const FakeSite site(federation.coordinator->address());
  site.Join();
  Must(federation.coordinator->WaitForSites(Patiently()));
  const absl::Time start = absl::Now();
  Pending<Value> sum = StartSum(*federation.coordinator);
  const CoordinatorConnection::Task task = site.AwaitTask();
  while (!task.cancel.cancelled()) {
    Must(site->Send(Waiting{task.id, "for its owner"}));
    absl::SleepFor(absl::Milliseconds(20));
  }
  CHECK_ERROR(std::move(sum).Wait(), kUnavailable, "did not approve");
  CHECK(absl::Now() - start >= absl::Milliseconds(2300));
}

TEST_CASE("a site that has stopped reading is sent no further request") {
  const RawCoordinator coordinator({.sites = 1, .timeout = absl::Milliseconds(200)});
  // It sends its offer when it is welcomed, and reads nothing after that.
  std::promise<internal::ClientCall*> call;
  const auto on_welcome = [started = call.get_future().share(),
                           welcomed = false](const internal::Received&) mutable {
    if (std::exchange(welcomed, true)) return;
    started.get()->PauseReading();
    started.get()->Send(internal::EncodeFrames(Offer{{kInt32, 100}}).value());
  };
  const auto stream =
      internal::Connection::Make(DialOptions(coordinator.address()))
          ->Start(Concat(internal::kSiteService, "/", internal::kJoinMethod),
                  Must(internal::EncodeFrames(Greeting{"deaf"})),
                  internal::Connection::Requests::kMoreFollow, absl::InfiniteFuture(),
                  {on_welcome, [](const internal::ClientCall::Outcome&) {}});
  call.set_value(stream.get());

  const internal::SiteRequest large{"any", Tensor::Vector<int64_t>(std::vector<int64_t>(4 << 20))};
  CHECK_ERROR(coordinator.Ask("deaf", large), kUnavailable, "did not answer");
  CHECK_ERROR(coordinator.Ask("deaf", large), kUnavailable, "does not read its requests");
  stream->Cancel();
}

TEST_CASE("a resident value crosses a connection once") {
  const RawCoordinator coordinator({.sites = 1});
  const FakeSite site(coordinator.address());
  site.Join();
  internal::RosterCohort cohort = coordinator.Cohort({"fake"});
  const Value frozen = Tensor::Vector<int32_t>(std::vector<int32_t>(1000, 7));
  const Value state = Tensor::Vector<int32_t>(std::vector<int32_t>(1000, 8));
  const auto resident = internal::MakeResident({frozen});

  std::vector<std::vector<Value>> received;
  for (int round = 0; round < 2; ++round) {
    std::thread asker([&] {
      const auto request = [&](size_t) {
        return internal::SiteRequest{"any", {}, {frozen, state}};
      };
      cohort.Ask(request, {}).IgnoreError();
    });
    const CoordinatorConnection::Task task = site.AwaitTask();
    received.push_back(task.request.shared);
    Must(site->Send(Answer{task.id, Value()}));
    asker.join();
    CHECK(received.back() == std::vector{frozen, state});
  }
  CHECK(received[0][0].tensor().bytes() == received[1][0].tensor().bytes());
  CHECK(received[0][1].tensor().bytes() != received[1][1].tensor().bytes());
}

TEST_CASE("a site hangs up on a coordinator that breaks the protocol") {
  const auto frame = [](const SiteMessage& message) {
    return Must(internal::EncodeFrames(message))[0];
  };
  const std::string large(2 << 20, 'x');
  std::vector<Rope> after_offer;
  std::string complaint;
  SECTION("a request before it has accepted the site") {
    after_offer = {frame(Request{1, {"pass"}})};
    complaint = "out of turn";
  }
  SECTION("a value that it never sent") {
    after_offer = {frame(Accepted{}), frame(Request{1, {"pass", {}, {Value()}}, {3}})};
    complaint = "has not sent";
  }
  SECTION("a slot that does not exist") {
    after_offer = {frame(Accepted{}), frame(Keep{internal::kKeptSlots, 1})};
    complaint = "malformed";
  }
  SECTION("a frame that is too large") {
    after_offer = {{{large}}};
    complaint = "larger than max";
  }
  const Rope welcome = frame(Welcome{});
  const auto serve = [&](const std::shared_ptr<internal::ServerCall>& call) {
    call->Read([&, call](const auto& /*greeting*/) {
      call->Send({welcome}, std::nullopt);
      call->Read([&, call](const auto& /*offer*/) {
        call->Send(after_offer, std::nullopt);
        call->Read([call](const auto& /*nothing*/) { call->End(absl::OkStatus()); });
      });
    });
  };
  const auto listener = Must(internal::Listener::Start(
      {.address = {"localhost", 0}, .keepalive = absl::Minutes(1), .max_message_bytes = 1 << 20},
      {{std::string(internal::kSiteService), {{std::string(internal::kJoinMethod), serve}}}}));
  TestSites sites;
  const Site& site = sites.Start(sites.Options(listener->address().ToString(), "west", 1));
  CHECK(Eventually([&] { return site.state().ToString().find(complaint) != std::string::npos; }));
}

}  // namespace
}  // namespace muster::testing
