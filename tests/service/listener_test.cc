// The life of a server's connections, and whom it admits.

#include <filesystem>
#include <future>

#include "absl/time/clock.h"
#include "muster/service/internal/session_services.h"
#include "muster/service/support/connect_options.h"
#include "muster/service/support/listen_options.h"
#include "muster/service/support/process_status.h"
#include "tests/service/fixtures.h"

namespace muster::testing {
namespace {

absl::Status Call(internal::Connection& connection, std::string_view method) {
  const auto outcome = std::make_shared<std::promise<absl::Status>>();
  connection.Start(
      method, std::vector<internal::Rope>(1), internal::Connection::Requests::kAllGiven,
      absl::InfiniteFuture(),
      {[](const internal::Received& /*message*/) {},
       [outcome](const internal::ClientCall::Outcome& end) { outcome->set_value(end.status); }});
  return outcome->get_future().get();
}

// A master takes TensorFlow's driver for dead when its connection ends.
TEST_CASE("A connection that is idle for hundreds of keepalives stays open") {
  std::promise<std::string> peers[2];
  int calls = 0;
  const auto note_peer = [&](const std::shared_ptr<internal::ServerCall>& call) {
    peers[calls++].set_value(call->peer());
    call->End(absl::OkStatus());
  };
  const auto listener = Must(internal::Listener::Start(
      Must(internal::ToListenOptions({.keepalive = absl::Milliseconds(1)})),
      {{"test.Peers", {{"Note", note_peer}}}}));
  const auto connection = internal::Connection::Make(
      Must(internal::ToConnectOptions(listener->address().ToString(), {})));
  CHECK(Call(*connection, "test.Peers/Note").ok());
  absl::SleepFor(absl::Milliseconds(2500));
  CHECK(Call(*connection, "test.Peers/Note").ok());
  CHECK(peers[0].get_future().get() == peers[1].get_future().get());
}

TEST_CASE("A server refuses other users, unless it is told otherwise") {
  const auto ask_for_another_user = [](const ServerOptions& options) {
    const auto server = ServeLocal(options);
    internal::ConnectOptions connect = Must(internal::ToConnectOptions(server->address(), {}));
    connect.for_another_user = true;
    return internal::AskForStatus(connect, absl::InfiniteFuture()).Wait().status();
  };
  CHECK_ERROR(ask_for_another_user({}), kPermissionDenied, "only its own user");
  CHECK(ask_for_another_user({.insecure = true}).ok());
  CHECK(ask_for_another_user({.own_user_only = false}).ok());
}

TEST_CASE("Renewed certificates are used without a restart, once they are sound") {
  const ScratchFolder folder;
  const auto install = [](const std::string& from, const std::string& to) {
    std::filesystem::remove(to);
    std::filesystem::copy_file(from, to);
  };
  const TlsOptions live{folder / "tls.pem", folder / "tls.key", folder / "ca.pem"};
  const TlsOptions first = Tls("server", "other_ca");
  install(first.certificate_file, live.certificate_file);
  install(first.key_file, live.key_file);
  install(first.ca_file, live.ca_file);
  const auto server = ServeLocal({.tls = live});
  const auto call = [&](const TlsOptions& tls) {
    return Echo(*Connect(server->address(), {.tls = tls, .connect_timeout = absl::Seconds(20)}), 1);
  };

  SECTION("by a server") {
    CHECK_FALSE(call(Tls("client", "ca")).ok());
    install(Tls("", "ca").ca_file, live.ca_file);
    CHECK(Must(call(Tls("client", "ca"))) == 1);
    install(Tls("client", "").key_file, live.key_file);  // It does not fit the certificate.
    CHECK(Must(call(Tls("client", "ca"))) == 1);
  }
  SECTION("by a driver") {
    const auto trusted = ServeLocal({.tls = Tls("server", "")});
    const auto remote = Connect(trusted->address(), {.tls = {{.ca_file = live.ca_file}},
                                                     .connect_timeout = absl::Seconds(20)});
    CHECK_FALSE(Echo(*remote, 1).ok());
    install(Tls("", "ca").ca_file, live.ca_file);
    CHECK(Must(Echo(*remote, 1)) == 1);
  }
}

}  // namespace
}  // namespace muster::testing
