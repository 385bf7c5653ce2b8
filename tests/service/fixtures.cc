#include "tests/service/fixtures.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "absl/time/clock.h"
#include "muster/base/text.h"

namespace muster::testing {
namespace {

constexpr int kPollMilliseconds = 10;

// `use` is bind or connect.
int UnixSocket(const std::string& path, int (*use)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const int made = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (use(made, reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0) std::abort();
  return made;
}

}  // namespace

std::unique_ptr<Server> ServeLocal(const ServerOptions& options) {
  return Must(Server::Start(Must(MakeLocalExecutorFactory()), options));
}

std::shared_ptr<Executor> Connect(const std::string& address, const RemoteOptions& options,
                                  int64_t clients) {
  Cardinalities cardinalities;
  if (clients != 0) cardinalities[Placement::kClients] = clients;
  return Must(MakeRemoteExecutor(address, options, cardinalities));
}

absl::StatusOr<Value> Echo(Executor& executor, const Value& value, const CancelToken& cancel) {
  return executor.Compute(executor.CreateValue(value), cancel).Wait();
}

DeadPort::DeadPort(bool listening) : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  REQUIRE(bind(socket_, reinterpret_cast<sockaddr*>(&address), size) == 0);
  REQUIRE(getsockname(socket_, reinterpret_cast<sockaddr*>(&address), &size) == 0);
  if (listening) REQUIRE(listen(socket_, 8) == 0);
  address_ = Concat("127.0.0.1:", ntohs(address.sin_port));
}

DeadPort::~DeadPort() { close(socket_); }

Relay::Relay(const std::string& server_path) : listener_(UnixSocket(folder_ / "relay", bind)) {
  REQUIRE(listen(listener_, 1) == 0);
  thread_ = std::thread([this, server_path] { Carry(server_path); });
}

Relay::~Relay() {
  stopping_ = true;
  thread_.join();
  close(listener_);
}

void Relay::Carry(const std::string& server_path) {
  for (pollfd caller{listener_, POLLIN}; poll(&caller, 1, kPollMilliseconds) <= 0;) {
    if (stopping_) return;
  }
  std::array<pollfd, 2> ends = {pollfd{accept(listener_, nullptr, nullptr), POLLIN},
                                pollfd{UnixSocket(server_path, connect), POLLIN}};
  std::vector<char> buffer(64 << 10);
  for (bool open = true; open && !stopping_;) {
    if (poll(ends.data(), allowance_ > 0 ? 2 : 0, kPollMilliseconds) <= 0) continue;
    for (int from = 0; from < 2 && allowance_ > 0; ++from) {
      if (ends[from].revents == 0) continue;
      const ssize_t count = read(ends[from].fd, buffer.data(), buffer.size());
      open = open && count > 0 && send(ends[1 - from].fd, buffer.data(), count, MSG_NOSIGNAL) > 0;
      if (from == 0) allowance_ -= count;
    }
  }
  for (const pollfd& end : ends) close(end.fd);
}

}  // namespace muster::testing
