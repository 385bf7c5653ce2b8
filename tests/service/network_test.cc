// Dead, frozen and restarted peers; the lives of sessions; and who may connect.

#include <future>

#include "absl/time/clock.h"
#include "muster/service/internal/session_services.h"
#include "muster/service/support/listen_options.h"
#include "tests/service/fixtures.h"

namespace muster::testing {
namespace {

RemoteMode EachMode() { return GENERATE(RemoteMode::kStreaming, RemoteMode::kRequestReply); }

// What a driver learns in two seconds.
absl::Status FirstCall(const std::string& address, const RemoteOptions& options) {
  return Echo(*Connect(address, options), 1, CancelToken::After(absl::Seconds(2))).status();
}

TEST_CASE("A dead address fails promptly, and is named") {
  const RemoteMode mode =
      GENERATE(RemoteMode::kStreaming, RemoteMode::kRequestReply, RemoteMode::kTff);
  const DeadPort refusing(false);
  CHECK_ERROR(FirstCall(refusing.address(), {.mode = mode}), kUnavailable, refusing.address(),
              "refused");
  const DeadPort silent(true);
  CHECK_ERROR(
      FirstCall(silent.address(), {.mode = mode, .connect_timeout = absl::Milliseconds(100)}),
      kUnavailable, silent.address(), "timeout");
}

TEST_CASE("A bad address is refused at once") {
  for (const char* address :
       {"", "localhost", "localhost:65536", ":1", "::1:1", "unix:", "a/b:1"}) {
    CHECK_ERROR(MakeRemoteExecutor(address), kInvalidArgument, "address");
  }
}

TEST_CASE("A disposal cannot overtake a Compute that a proxy has held up") {
  const auto sessions =
      std::make_shared<internal::SessionTable>(Must(MakeLocalExecutorFactory()), ServerOptions());
  internal::Service service = internal::MakeExecutorService(sessions);
  auto& compute =
      *std::ranges::find(service.methods, "ComputeInChunks", &internal::Service::Method::name);
  std::promise<std::shared_ptr<internal::ServerCall>> held;
  auto arrival = held.get_future();
  const auto serve =
      std::exchange(compute.serve, [&](auto call) { held.set_value(std::move(call)); });
  const auto listener =
      Must(internal::Listener::Start(Must(internal::ToListenOptions({})), {service}));
  const auto remote = Connect(listener->address().ToString(), {.mode = RemoteMode::kRequestReply});

  Handle other = remote->CreateValue(1);
  Pending<Value> result = remote->Compute(remote->CreateValue(2));
  const std::shared_ptr<internal::ServerCall> call = arrival.get();
  other = {};
  CHECK(Eventually([&] { return sessions->stats().references < 2; }));
  serve(call);
  const Value answer = Must(std::move(result).Wait());
  CHECK(answer == 2);
  CHECK(Eventually([&] { return sessions->stats().references == 0; }));
  sessions->CloseAll();
}

TEST_CASE("A restarted worker is used again, and the values of its old session fail") {
  const ScratchFolder folder;
  const std::string address = "unix:" + folder / "socket";
  const auto remote = Connect(address, {.mode = EachMode()});
  CHECK_ERROR(Echo(*remote, 1), kUnavailable, address);

  auto server = ServeLocal({.address = address});
  const Handle old = remote->CreateValue(2);
  CHECK(Must(remote->Compute(old).Wait()) == 2);
  server.reset();
  server = ServeLocal({.address = address});
  CHECK_ERROR(remote->Compute(old).Wait(), kUnavailable, address);
  CHECK(Must(Echo(*remote, 3)) == 3);
  CHECK_ERROR(remote->Compute(remote->CreateTuple({remote->CreateValue(4), old})).Wait(),
              kUnavailable, address);
}

TEST_CASE("Building a call waits for nothing, and keepalive finds a frozen worker") {
  const ScratchFolder folder;
  const auto server = ServeLocal({.address = "unix:" + folder / "socket"});
  Relay relay(folder / "socket");
  const auto remote =
      Connect(relay.address(), {.mode = EachMode(), .keepalive = absl::Milliseconds(500)});
  CHECK(Must(Echo(*remote, 1)) == 1);
  relay.FreezeAfter(0);
  Handle value = remote->CreateValue(1);
  for (int i = 0; i < 100; ++i)
    value = remote->CreateSelection(remote->CreateTuple({value}), size_t{0});
  CHECK_ERROR(remote->Compute(value).Wait(), kUnavailable, relay.address(), "keepalive");
}

TEST_CASE("A driver that dies during a transfer leaves no parts and no session") {
  const ScratchFolder folder;
  const auto server = ServeLocal({.address = "unix:" + folder / "socket",
                                  .lease = absl::Seconds(2),
                                  .keepalive = absl::Seconds(2)});
  Relay relay(folder / "socket");
  const auto remote = Connect(relay.address(), {.mode = EachMode()});
  CHECK(Must(Echo(*remote, 1)) == 1);
  relay.FreezeAfter(3 << 20);
  const Handle large = remote->CreateValue(Must(Tensor::Zeros(DType::kInt8, {16 << 20})));
  CHECK(Eventually([&] { return server->stats().transfer_bytes > (16 << 20); }));
  CHECK(Eventually([&] { return server->stats().transfer_bytes == 0; }));
  CHECK(Eventually([&] { return server->stats().sessions == 0; }));
}

TEST_CASE(
    "A live session outlasts its lease, may ping as often as it likes, and is never evicted") {
  const auto server = ServeLocal({.lease = absl::Seconds(3), .max_sessions = 1});
  const RemoteOptions options{.mode = EachMode(), .keepalive = absl::Milliseconds(1500)};
  const auto remote = Connect(server->address(), options);
  const Handle kept = remote->CreateValue(5);
  CHECK(Must(remote->Compute(kept).Wait()) == 5);
  CHECK_ERROR(Echo(*Connect(server->address(), options), 1), kResourceExhausted, "limit of 1");
  absl::SleepFor(absl::Milliseconds(6600));  // By default, gRPC would hang up at the fourth ping.
  CHECK(Must(remote->Compute(kept).Wait()) == 5);
}

TEST_CASE("At its limit of TFF's sessions, the server ends the one that is longest idle") {
  const auto server = ServeLocal({.max_tff_sessions = 2});
  std::vector<std::shared_ptr<Executor>> drivers;
  std::vector<Handle> values;
  const auto read = [&](int i) { return drivers[i]->Compute(values[i]).Wait(); };
  for (int i = 0; i < 3; ++i) {
    drivers.push_back(Connect(server->address(), {.mode = RemoteMode::kTff}));
    values.push_back(drivers[i]->CreateValue(i));
    CHECK(Must(read(i)) == i);
    CHECK(Must(read(0)) == 0);
  }
  CHECK_ERROR(read(1), kUnavailable, "session");
  CHECK(Must(Echo(*drivers[1], 7)) == 7);
}

TEST_CASE("An address that is in use is not taken") {
  const ScratchFolder folder;
  for (const std::string& address : {std::string("localhost:0"), "unix:" + folder / "socket"}) {
    const auto first = ServeLocal({.address = address});
    CHECK_ERROR(Server::Start(Must(MakeLocalExecutorFactory()), {.address = first->address()}),
                kUnavailable, first->address(), "in use");
    CHECK(Must(Echo(*Connect(first->address()), 1)) == 1);
  }
}

// This opens no socket.
TEST_CASE("Only loopback is served without mutual TLS or consent") {
  const auto check = [](std::string_view address, bool mutual_tls, bool insecure) {
    return CheckExposure(Must(internal::Address::Parse(address)), mutual_tls, insecure);
  };
  for (const char* local : {"localhost:1", "127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "unix:a"}) {
    CHECK(check(local, false, false).ok());
  }
  for (const char* open : {"0.0.0.0:1", "[::]:1", "128.0.0.1:1", "127.0.0.1.example:1"}) {
    CHECK_ERROR(check(open, false, false), kInvalidArgument, open, "mutual TLS", "--insecure");
    CHECK(check(open, true, false).ok());
    CHECK(check(open, false, true).ok());
  }
}

TEST_CASE("A failed handshake names its cause") {
  const RemoteMode mode = EachMode();
  const auto call = [&](std::optional<TlsOptions> serving, std::optional<TlsOptions> driving) {
    const auto server = ServeLocal({.tls = std::move(serving)});
    return FirstCall(server->address(), {.mode = mode, .tls = std::move(driving)});
  };
  const auto sound = ServeLocal({.tls = Tls("server", "")});
  const RemoteOptions patient{
      .mode = mode, .tls = Tls("", "ca"), .connect_timeout = absl::Seconds(20)};
  CHECK(Must(Echo(*Connect(sound->address(), patient), 1)) == 1);
  CHECK_ERROR(call(Tls("server", ""), Tls("", "other_ca")), kUnavailable, "trusted CA");
  CHECK_ERROR(call(Tls("under_expired_ca", ""), Tls("", "expired_ca")), kUnavailable, "expired");
  CHECK_ERROR(call(Tls("server", ""), std::nullopt), kUnavailable, "expects TLS");
  CHECK_ERROR(call(std::nullopt, Tls("", "ca")), kUnavailable, "plaintext");
  CHECK_ERROR(call(Tls("server", "ca"), Tls("", "ca")), kUnavailable, "client certificate");
  CHECK_ERROR(call(Tls("server", "ca"), Tls("stranger", "ca")), kUnavailable, "another CA");
  TlsOptions misnamed = Tls("", "ca");
  misnamed.server_name = "another-name";
  CHECK_ERROR(call(Tls("server", ""), misnamed), kUnavailable, "mismatch");
}

TEST_CASE("A bad TLS file is refused at the start, and named") {
  const auto start = [](const TlsOptions& tls) {
    return Server::Start(Must(MakeLocalExecutorFactory()), {.tls = tls});
  };
  const TlsOptions good = Tls("server", "ca");
  CHECK_ERROR(start(Tls("expired", "")), kInvalidArgument, "expired.pem", "has expired");
  CHECK_ERROR(start(Tls("absent", "")), kInvalidArgument, "absent.pem", "No such file");
  CHECK_ERROR(start(Tls("", "ca")), kInvalidArgument, "needs a certificate");
  CHECK_ERROR(start({good.certificate_file, Tls("client", "").key_file}), kInvalidArgument,
              "not the key");
  CHECK_ERROR(start({good.certificate_file, good.key_file, good.key_file}), kInvalidArgument,
              "no PEM certificate");
  const DeadPort unused(false);
  CHECK_ERROR(MakeRemoteExecutor(unused.address(), {.tls = Tls("expired", "ca")}), kInvalidArgument,
              "has expired");
}

}  // namespace
}  // namespace muster::testing
