#include "muster/rpc/support/listening_socket.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

absl::Status SystemError(int error) {
  return absl::UnavailableError(std::generic_category().message(error));
}

Socket MakeSocket(const SocketAddress& address) {
  return Socket(socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

// Adds a socket that listens on the address, or else gives the system's error number.
int Listen(const SocketAddress& address, std::vector<Socket>& sockets) {
  Socket opened = MakeSocket(address);
  if (opened.descriptor() < 0) return errno;
  // Otherwise a restarted server could not have its port while the old connections linger.
  opened.SetOption(SOL_SOCKET, SO_REUSEADDR, 1);
  // "::" is every address of both families, whatever the machine's default for that is.
  if (address.storage.ss_family == AF_INET6) opened.SetOption(IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(opened.descriptor(), address.get(), address.size) != 0 ||
      listen(opened.descriptor(), SOMAXCONN) != 0) {
    return errno;
  }
  sockets.push_back(std::move(opened));
  return 0;
}

// Whether the path is a socket's file that its server left behind.
bool IsStaleSocket(const std::string& path, const SocketAddress& address) {
  struct stat file{};
  if (lstat(path.c_str(), &file) != 0 || !S_ISSOCK(file.st_mode)) return false;
  const Socket probe = MakeSocket(address);
  return connect(probe.descriptor(), address.get(), address.size) != 0 && errno == ECONNREFUSED;
}

bool HasIpv6() { return Socket(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)).descriptor() >= 0; }

// "localhost" is not looked up, since the system's list of hosts could give it any address.
std::vector<std::string> HostsToBind(const Address& address) {
  if (address.host == "localhost" && address.port == 0) return {"127.0.0.1"};
  if (address.host == "localhost") return {"127.0.0.1", "::1"};
  if (address.host == "::" && !HasIpv6()) return {"0.0.0.0"};
  return {address.host};
}

}  // namespace

absl::StatusOr<std::unique_ptr<ListeningSockets>> ListeningSockets::Open(const Address& address) {
  auto opened = std::make_unique<ListeningSockets>();
  opened->address_ = address;
  const absl::Status status = address.is_unix() ? opened->OpenUnix() : opened->OpenTcp();
  if (!status.ok()) {
    return Error(status.code(), "cannot listen on ", address, ": ", status.message());
  }
  return opened;
}

ListeningSockets::~ListeningSockets() {
  // Someone may have removed the file, and started another server at its path.
  struct stat file{};
  if (!file_.empty() && lstat(file_.c_str(), &file) == 0 && file.st_ino == file_inode_) {
    unlink(file_.c_str());
  }
}

absl::Status ListeningSockets::OpenUnix() {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<SocketAddress> resolved, Resolve(address_));
  if (IsStaleSocket(address_.path, resolved[0])) unlink(address_.path.c_str());
  if (const int error = Listen(resolved[0], sockets_); error != 0) return SystemError(error);
  struct stat file{};
  if (lstat(address_.path.c_str(), &file) != 0) return SystemError(errno);
  file_inode_ = file.st_ino;
  std::error_code ignored;
  file_ = std::filesystem::absolute(address_.path, ignored);
  return absl::OkStatus();
}

absl::Status ListeningSockets::OpenTcp() {
  const std::vector<std::string> hosts = HostsToBind(address_);
  if (address_.port == 0) address_.host = hosts[0];
  std::vector<SocketAddress> all;
  for (const std::string& host : hosts) {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<SocketAddress> resolved, Resolve({.host = host}));
    for (const SocketAddress& one : resolved) {
      if (std::ranges::find(all, one) == all.end()) all.push_back(one);
    }
  }
  int error = EADDRNOTAVAIL;
  for (SocketAddress& one : all) {
    one.set_port(address_.port);
    error = Listen(one, sockets_);
    // A name may also have addresses that this machine lacks, such as ::1 where IPv6 is off.
    if (error == EADDRNOTAVAIL || error == EAFNOSUPPORT) continue;
    if (error != 0) return SystemError(error);
    address_.port = sockets_.back().OwnAddress().port();
  }
  return sockets_.empty() ? SystemError(error) : absl::OkStatus();
}

}  // namespace muster::internal
